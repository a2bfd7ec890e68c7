import os
import shutil
import tempfile
from unittest import mock

import pytest


@pytest.fixture(scope="module")
def cluster():
    """Two real nodes of one core each, which listen on loopback alone and contact nothing else."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",  # which also stops Ray Data from polling a Prometheus server
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # use loopback, and don't look for a route to 8.8.8.8
        "RAY_TMPDIR": tempfile.mkdtemp(prefix="ray"),  # short, as the paths of sockets must be
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "300",  # so that a dead node is soon noticed
        "RAY_enable_worker_prestart": "0",
    }
    with mock.patch.dict(os.environ, settings):
        ray = pytest.importorskip("ray")
        from ray._private import accelerators, node, ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it could be told to stay on loopback"
        # Stated counts are not probed for: a TPU is looked up in Google's metadata service.
        nothing = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
        each = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
        nodes = Cluster(shutdown_at_exit=True, enable_token_auth=False)
        try:
            # With the dashboard and statistics off, this server would still ask three clouds' metadata services.
            with mock.patch.object(node.Node, "start_api_server"):
                nodes.add_node(**each, resources=dict(nothing), include_dashboard=False, no_monitor=True)
            nodes.add_node(**each, resources=dict(nothing))
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
            shutil.rmtree(settings["RAY_TMPDIR"], ignore_errors=True)

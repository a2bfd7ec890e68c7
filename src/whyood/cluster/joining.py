"""Joining a running cluster.

whyood never starts one. Even with its usage statistics and dashboard off, a new head node asks cloud providers'
metadata services where it is, and tells Ray's makers that reporting is off.
"""

import logging
import os
import re
import socket

from whyood.errors import UsageError, WhyoodError, first_line
from whyood.workers import Workers

_ADDRESS = re.compile(r"(?P<host>\[[0-9a-f:]+\]|[\w.-]+):(?P<port>\d{1,5})", re.IGNORECASE)
_PATIENCE = 10  # seconds; Ray itself tries a wrong address for many minutes


def join_cluster(address: str, device: str = "auto") -> Workers:
    """Connect to the cluster whose head is at HOST:PORT, or with "auto" to this machine's, unless already connected."""
    parts = _ADDRESS.fullmatch(address := str(address).strip())
    if address.lower() != "auto" and not (parts and int(parts["port"]) < 65536):
        raise UsageError(f"--ray takes the HOST:PORT of a running cluster's head node, or auto, not {address!r}")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray

        from whyood.cluster.spreading import RayWorkers
    except ImportError as error:
        raise WhyoodError(f'--ray needs Ray: pip install "whyood[ray]" ({first_line(error)})') from error
    if not ray.is_initialized():
        try:
            if parts:
                socket.create_connection((parts["host"].strip("[]"), int(parts["port"])), _PATIENCE).close()
            ray.init(address if parts else "auto", logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise WhyoodError(f"can't join the Ray cluster at {address}: {first_line(error)}") from error
    return RayWorkers.for_device(device)

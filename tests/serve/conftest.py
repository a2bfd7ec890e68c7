import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests import toys
from whyood import Monitor

httpx, uvicorn = pytest.importorskip("httpx"), pytest.importorskip("uvicorn")


@pytest.fixture(scope="session")
def saved(toy_monitor, tmp_path_factory):
    file = tmp_path_factory.mktemp("served") / "toy.whyood"
    toy_monitor.save(file)
    return file


@pytest.fixture(scope="session")
def monitor(saved):
    return Monitor.load(saved, model=toys.Net(), cache=False)


@contextmanager
def _serving(monitor, **options):
    from whyood.serve import bind_port, create_app

    with bind_port("127.0.0.1", 0, None) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(create_app(monitor, **options), log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def client(monitor):
    """A client of one service on loopback, which tests share."""
    with _serving(monitor) as client:
        yield client


@pytest.fixture
def start(monitor):
    """Start a fresh service on loopback with these options, and get its client."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(_serving(monitor, **options))

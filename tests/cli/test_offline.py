"""With no network, a cached model works and an uncached one gets a clear message."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

RUN = """
    import sys
    from whyood import WhyoodError
    from whyood.models.loading.hub import fetch_model

    reached = []
    sys.addaudithook(lambda event, arguments: event == "socket.connect" and reached.append(arguments[1]))
    print(fetch_model("owner/cached")[1], fetch_model("owner/cached", "a" * 40)[1], reached)
    try:
        fetch_model("owner/other")
    except WhyoodError as error:
        print(error)
"""


@pytest.mark.parametrize("offline", ["0", "1"])
def test_without_the_hub(tmp_path, offline):
    model = tmp_path / "models--owner--cached"
    for name, text in {
        "refs/main": "a" * 40,
        "snapshots/{}/config.json": "{}",
        "snapshots/{}/model.safetensors": "",
    }.items():
        (file := model / name.format("a" * 40)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    with socket.socket() as closed:  # bound and not listening, so connections are refused
        closed.bind(("127.0.0.1", 0))
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        settings |= {"HF_HUB_OFFLINE": offline, "HF_HUB_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", textwrap.dedent(RUN)]
        ran = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=60)
    cached, message = ran.stdout.splitlines()
    assert cached == f"{'a' * 40} {'a' * 40} []"
    assert "'owner/other' is not a folder, is not cached, and can't be downloaded" in message
    assert not ran.stderr

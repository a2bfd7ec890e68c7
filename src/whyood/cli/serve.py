"""The `serve` command."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from whyood.cli.messages import print_message
from whyood.cli.options import Models, MonitorFile, OwnDetectors
from whyood.errors import WhyoodError
from whyood.io.read_tables import read_text

_EXTRA = ("fastapi", "uvicorn", "python_multipart", "prometheus_client")


def serve(
    monitor: MonitorFile,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the token that clients must send; or set WHYOOD_TOKEN.")
    ] = None,
    queue: Annotated[int, Option(min=1, metavar="IMAGES", help="Answer 503 when this many are waiting.")] = 256,
    max_request: Annotated[float, Option(min=0.001, max=1000, metavar="MB", help="The largest request.")] = 100,
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Score and explain uploaded images over HTTP, with a page to drop them on. Uploads are never cached."""
    if missing := [name for name in _EXTRA if not find_spec(name)]:
        raise WhyoodError(
            f"the service needs {missing[0]}: install whyood with its extra, as in pip install '.[serve]'"
        )
    from whyood.serve import Limits, bind_port, create_app, run_server

    token = read_text(token_file).strip() if token_file else os.environ.get("WHYOOD_TOKEN")
    with bind_port(host, port, token) as listener:
        limits = Limits(queue=queue, request_bytes=round(max_request * 1e6))
        app = create_app(replace(models, cache=False).load(monitor, detector), token=token, limits=limits)
        address, port = listener.getsockname()[:2]
        print_message(
            f"Serving {monitor} at http://{f'[{address}]' if ':' in address else address}:{port}/ until Ctrl-C."
        )
        run_server(app, listener)

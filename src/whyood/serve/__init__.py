"""A monitor as an HTTP service. It needs the `serve` extra."""

from whyood.serve.app import create_app
from whyood.serve.limits import Limits
from whyood.serve.server import bind_port, run_server

__all__ = ["Limits", "bind_port", "create_app", "run_server"]

"""A monitor as an HTTP service. It needs the `serve` extra."""

from whyood.serve.app import create_app
from whyood.serve.limits import Limits
from whyood.serve.server import bind, run

__all__ = ["Limits", "bind", "create_app", "run"]

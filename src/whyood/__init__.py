"""Find the images that fall outside what a model or a data set knows, and see why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from whyood import workers
from whyood.errors import WhyoodError

if TYPE_CHECKING:
    from whyood.models.preprocess import Preprocess
    from whyood.monitor import Explanation, Monitor, Results

__all__ = ["Explanation", "Monitor", "Preprocess", "Results", "WhyoodError"]

_HOMES = {
    "Explanation": "whyood.monitor",
    "Monitor": "whyood.monitor",
    "Preprocess": "whyood.models.preprocess",
    "Results": "whyood.monitor",
}

# The one place where a lower layer is handed a higher one.
workers.connectors["ray"] = lambda address: import_module("whyood.cluster").join(address)


def __getattr__(name: str) -> Any:
    """Import on first use, so that `whyood --help` doesn't wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'whyood' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

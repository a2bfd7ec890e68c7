"""Find the images that fall outside what a model or a data set knows, and see why."""

from importlib import import_module
from typing import TYPE_CHECKING

from whyood import progress
from whyood.errors import ImageError, NotFittedError, UnsuitedError, UsageError, WhyoodError

__all__ = [
    "Description",
    "Detections",
    "Explanation",
    "ImageError",
    "Monitor",
    "NotFittedError",
    "Preprocess",
    "RegionBox",
    "Results",
    "Summary",
    "UnsuitedError",
    "UsageError",
    "WhyoodError",
    "progress",
]

_MODULES = {
    "Description": "whyood.results.explanation",
    "Detections": "whyood.signals.detections",
    "Explanation": "whyood.results.explanation",
    "Monitor": "whyood.monitor.monitor",
    "Preprocess": "whyood.models.preprocess",
    "RegionBox": "whyood.results.regions",
    "Results": "whyood.results.results",
    "Summary": "whyood.results.summary",
}

if TYPE_CHECKING:
    from whyood.models.preprocess import Preprocess
    from whyood.monitor.monitor import Monitor
    from whyood.results.explanation import Description, Explanation
    from whyood.results.regions import RegionBox
    from whyood.results.results import Results
    from whyood.results.summary import Summary
    from whyood.signals.detections import Detections
else:

    def __getattr__(name: str) -> object:
        """Import a name on first use, so that `whyood --help` doesn't wait for torch."""
        if name not in _MODULES:
            raise AttributeError(f"module 'whyood' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__

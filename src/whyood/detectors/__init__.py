"""Detection methods. Each works alone on arrays, or inside a `Monitor`. Higher scores are more unusual."""

from typing import Any

from whyood.detectors.base import Context, Detector
from whyood.detectors.registry import DETECTORS, create, detector_class
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_NAMES = {place.partition(":")[2]: name for name, place in reversed(DETECTORS.items())}

__all__ = ["DETECTORS", "Context", "Detector", "Need", "Signals", "Store", "Tap", "create"]


def __getattr__(name: str) -> Any:
    """`from whyood.detectors import KNN` imports that method alone."""
    if name not in _NAMES:
        raise AttributeError(f"module 'whyood.detectors' has no attribute {name!r}")
    return detector_class(_NAMES[name])


def __dir__() -> list[str]:
    return [*__all__, *_NAMES]

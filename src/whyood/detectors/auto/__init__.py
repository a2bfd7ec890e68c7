"""The default detector."""

from whyood.detectors.auto.detector import Auto

__all__ = ["Auto"]

"""Calibrated verdicts: fitting, scoring and saving a `Monitor`."""

from whyood.monitor.monitor import Monitor

__all__ = ["Monitor"]

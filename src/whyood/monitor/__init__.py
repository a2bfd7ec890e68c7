"""Calibrated verdicts: `Monitor`, its `Results` and its explanations."""

from whyood.monitor.explanation import Description, Explanation
from whyood.monitor.monitor import Monitor
from whyood.monitor.results import Results
from whyood.monitor.summary import Summary

__all__ = ["Description", "Explanation", "Monitor", "Results", "Summary"]

"""Calibrated verdicts: `Monitor`, its `Results` and its explanations."""

from whyood.monitor.monitor import Monitor
from whyood.results.explanation import Description, Explanation
from whyood.results.results import Results
from whyood.results.summary import Summary

__all__ = ["Description", "Explanation", "Monitor", "Results", "Summary"]

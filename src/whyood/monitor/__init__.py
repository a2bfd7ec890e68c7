"""Calibrated verdicts: `Monitor`, its `Results` and its explanations."""

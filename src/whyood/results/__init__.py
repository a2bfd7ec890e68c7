"""Verdicts, summaries and explanations, as plain data."""

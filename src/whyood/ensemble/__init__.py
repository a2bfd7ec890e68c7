"""Choosing detectors, and fitting and scoring them together."""

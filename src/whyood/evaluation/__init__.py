"""Measuring detectors."""

"""Arithmetic that several detectors share."""

"""Models converted to ONNX, and run by ONNX Runtime. Import this only when one is needed."""

import os

# ONNX Runtime reports its use to Microsoft from the moment that it is imported, unless this is set first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # for a program that had imported it already

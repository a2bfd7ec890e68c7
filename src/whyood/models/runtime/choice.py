"""Choosing the runtimes and the precision for a model."""

import logging

import torch

from whyood.models.layers import LayerCall
from whyood.models.runtime.eager import EagerRunner
from whyood.models.runtime.onnx import OnnxRunner
from whyood.models.runtime.precision import HALVES, format_dtype
from whyood.models.runtime.reference import ReferenceModel
from whyood.models.runtime.runner import Runner

log = logging.getLogger(__name__)

_HARMLESS_INT8_ERROR = 0.15  # in features; docs/speed.md has what it does to verdicts


def open_runners(
    reference: ReferenceModel, dtype: torch.dtype, usual_calls: frozenset[LayerCall], key: str | None, *, try_int8: bool
) -> tuple[torch.dtype, list[Runner], EagerRunner]:
    """Return the precision, the fast runners to try in order, and the runner that takes whatever they leave.

    The precision is int8 if that is to be tried and does no harm, or else `dtype`, or float32 where no runner gives
    the model's outputs in that.
    """
    on_cpu = reference.device.type == "cpu"
    if on_cpu and (try_int8 or dtype == torch.int8):
        int8 = OnnxRunner(reference, torch.int8, usual_calls, key)
        if int8.supports_precision(None if dtype == torch.int8 else _HARMLESS_INT8_ERROR):
            return torch.int8, [int8], EagerRunner(reference, torch.float32)
    if dtype in HALVES and (eager := EagerRunner(reference, dtype)).supports_precision():
        return dtype, [], eager
    if dtype != torch.float32:
        log.info("The model runs in float32: %s doesn't suit it on this machine.", format_dtype(dtype))
    fast: list[Runner] = [OnnxRunner(reference, torch.float32, usual_calls, key)] if on_cpu else []
    return torch.float32, fast, EagerRunner(reference, torch.float32)

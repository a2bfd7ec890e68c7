"""Choosing the runtimes and the precision for a model."""

import logging

import torch

from whyood.models.layers import LayerCall
from whyood.models.runtime.devices import format_dtype
from whyood.models.runtime.eager import EagerRunner
from whyood.models.runtime.onednn import fuse
from whyood.models.runtime.onednn.runner import OneDnnRunner
from whyood.models.runtime.reference import ReferenceModel
from whyood.models.runtime.runner import Runner

log = logging.getLogger(__name__)


def open_runners(
    reference: ReferenceModel, dtype: torch.dtype, usual_calls: frozenset[LayerCall]
) -> tuple[torch.dtype, list[Runner], EagerRunner]:
    """Return the precision, the fast runners to try in order, and the runner that takes whatever they leave.

    The precision is `dtype`, or float32 where no runner gives the model's outputs in that.
    """
    fast: list[Runner] = []
    if fuse.is_available(reference.device):
        fast.append(OneDnnRunner(reference, dtype, usual_calls))
    eager = EagerRunner(reference, dtype)
    if dtype == torch.float32 or any(runner.supports_precision() for runner in fast) or eager.supports_precision():
        return dtype, fast, eager
    log.info("The model runs in float32: %s doesn't suit it on this machine.", format_dtype(dtype))
    return open_runners(reference, torch.float32, usual_calls)

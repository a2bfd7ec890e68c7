"""Choosing the device that a model runs on."""

import logging
import warnings
from functools import cache

import torch

from whyood.errors import UsageError, first_line

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
_FAILURES = (RuntimeError, AssertionError, ImportError)  # torch raises each of them for some missing device


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Choose a device by name. "auto" is CUDA or MPS where there is one that works, and else the CPU."""
    if name == "auto":
        return _find_working_gpu() or CPU
    try:
        return _try_device(name)
    except _FAILURES as error:
        raise UsageError(f"can't use the device {str(name)!r}: {first_line(error)}") from error


@cache
def _find_working_gpu() -> torch.device | None:
    """Return the GPU, if torch has code for it. It counts as available even a card that is too old, or full."""
    name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own takes many lines
            return _try_device(name) if name else None
    except _FAILURES as error:
        log.warning("The GPU can't be used (%s), so the models run on the CPU.", first_line(error))
        return None


def _try_device(name: str | torch.device) -> torch.device:
    """Compute on a device, and wait for the result. Merely placing a tensor runs no kernel."""
    ones = torch.ones(2, 2, device=name)
    (ones @ ones).sum().item()
    return ones.device

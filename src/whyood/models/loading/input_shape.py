"""Finding the input that a module takes, by trying it."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import nn

from whyood.models.layers import find_main_tensor

_USUAL_SIDES = (28, 32, 48, 64, 96, 112, 128, 160, 192, 224, 256, 299, 384, 448, 512)


def find_only_size(module: nn.Module) -> tuple[int, int] | None:
    """Find the one usual input size at which a module runs; or None if it runs at several, or at none."""
    sizes = ((side, side) for side in _USUAL_SIDES if find_channels(module, (side, side)))
    found = list(islice(sizes, 2))
    return found[0] if len(found) == 1 else None


def find_channels(module: nn.Module, size: Sequence[int]) -> int | None:
    """Find whether a module takes 3 channels or 1 at this size; or None if it takes neither. It is set to eval mode."""
    like = next(module.eval().parameters(), torch.zeros(0))
    for channels in (3, 1):
        try:
            with torch.no_grad():
                output = find_main_tensor(module(like.new_zeros(2, channels, *size)))
        except Exception:  # whatever the model's own code raises for a wrong shape
            continue
        if output is not None and len(output) == 2:
            return channels
    return None

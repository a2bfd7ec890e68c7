"""Correlating feature maps with pattern kernels."""

import torch
from torch import Tensor

from whyood.detectors.products import product

_VALUES_AT_ONCE = 1 << 22
# From this many kernels on, one large product repays the copy that puts the channels last.
_MANY_KERNELS = 256


def correlations(maps: Tensor, kernels: Tensor) -> Tensor:
    """R (N, kernels, height, width) of maps (N, C, height, width) with kernels (kernels, C), or with each its own."""
    return torch.bmm(kernels.expand(len(maps), -1, -1), maps.float().flatten(2)).unflatten(2, maps.shape[2:])


def peaks(maps: Tensor, kernels: Tensor) -> Tensor:
    """H (N, kernels): each kernel's greatest correlation in each map."""
    count, channels = kernels.shape
    positions = maps.shape[2:].numel()
    found = []
    for chunk in maps.split(max(1, _VALUES_AT_ONCE // (positions * max(count, channels)))):
        if count < _MANY_KERNELS:
            found.append(correlations(chunk, kernels).amax((2, 3)))
        else:
            rows = chunk.permute(0, 2, 3, 1).reshape(-1, channels).float()
            found.append(product(rows, kernels).view(len(chunk), positions, count).amax(1))
    return torch.cat(found)

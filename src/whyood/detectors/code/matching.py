"""Correlating feature maps with pattern kernels."""

import torch
from torch import Tensor

_VALUES_AT_ONCE = 1 << 22
# From this many kernels on, a convolution is two or three times as fast as a product for each image.
_MANY_KERNELS = 64


def correlate(maps: Tensor, kernels: Tensor) -> Tensor:
    """Correlate maps (N, C, h, w) with kernels (kernels, C), or each with its own, giving (N, kernels, h, w)."""
    return torch.bmm(kernels.expand(len(maps), -1, -1), maps.float().flatten(2)).unflatten(2, maps.shape[2:])


def find_peaks(maps: Tensor, kernels: Tensor) -> Tensor:
    """Return H (N, kernels): each kernel's greatest correlation in each map."""
    found = []
    for chunk in maps.split(max(1, _VALUES_AT_ONCE // (maps.shape[2:].numel() * max(kernels.shape)))):
        many = len(kernels) >= _MANY_KERNELS
        matches = torch.conv2d(chunk.float(), kernels[..., None, None]) if many else correlate(chunk, kernels)
        found.append(matches.amax((2, 3)))
    return torch.cat(found)

"""Inner feature maps as small grids of short patch vectors: 32 KB a layer for each image."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.numerics.pooling import average_cells
from whyood.signals.signals import Tap

_SIDE = 16
_WIDTH = 128


def pack_patches(maps: Tensor) -> Tensor:
    """Shrink maps (N, C, H, W) to int8 (N, at most 16, at most 16, at most 128), keeping each patch's direction."""
    if max(maps.shape[2:]) > _SIDE:
        maps = average_cells(maps, min(_SIDE, maps.shape[2]), min(_SIDE, maps.shape[3]))
    patches = maps.permute(0, 2, 3, 1)
    if maps.shape[1] > _WIDTH:
        projected = apply_linear(patches.flatten(0, 2), _make_projection(maps.shape[1], maps.device))
        patches = projected.unflatten(0, patches.shape[:3])
    scale = 127 / patches.abs().amax(3, keepdim=True).clamp_min(1e-30)
    return (patches * scale).round_().nan_to_num_().to(torch.int8)


def unpack_patches(packed: Tensor) -> Tensor:
    """Turn packed patches into float32 ones of unit length."""
    patches = packed.float()
    return normalize(patches, dim=-1, out=patches)


@cache
def _make_projection(channels: int, device: torch.device) -> Tensor:
    """Random orthonormal rows. Saved monitors depend on them, and NumPy keeps RandomState's stream fixed."""
    basis, triangle = np.linalg.qr(np.random.RandomState(0).standard_normal((channels, _WIDTH)))
    return torch.from_numpy(basis * np.sign(triangle.diagonal())).T.contiguous().to(device, torch.float32)


PATCHES = Tap("patches 1", pack_patches, (0.4, 0.75), cached=True)
"""A shallow layer for texture and a deep one for parts: blocks 5 and 9 of 12, or a ResNet's layer1 and layer3."""

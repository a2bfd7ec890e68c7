"""Inner feature maps as grids of short patch vectors, a byte for each value."""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.numerics.pooling import average_cells
from whyood.signals.signals import Tap

_WIDE = 384


def pack_patches(maps: Tensor, side: int = 16, width: int = 128) -> Tensor:
    """Shrink maps (N, C, H, W) to int8 of at most (N, side, side, width), keeping each patch's direction."""
    return round_patches(_shrink_maps(maps, min(side, maps.shape[2]), min(side, maps.shape[3]), width))


def round_patches(patches: Tensor) -> Tensor:
    """Round patches (..., D) to int8, keeping each one's direction."""
    scale = 127 / patches.abs().amax(-1, keepdim=True).clamp_min(1e-30)
    return (patches * scale).round_().nan_to_num_().to(torch.int8)


def unpack_patches(packed: Tensor) -> Tensor:
    """Turn packed patches into float32 ones of unit length."""
    patches = packed.float()
    return normalize(patches, dim=-1, out=patches)


def pack_mean_of_layers(layers: list[Tensor]) -> Tensor:
    """Average several layers' maps (N, C, H, W) on the coarsest of their grids, as int8 (N, rows, columns, D)."""
    rows, columns = min(maps.shape[2:] for maps in layers)
    patches = [normalize(_shrink_maps(maps, rows, columns, _WIDE), dim=-1) for maps in layers]
    width = max(part.shape[3] for part in patches)
    return round_patches(torch.stack([pad(part, (0, width - part.shape[3])) for part in patches]).sum(0))


def _shrink_maps(maps: Tensor, rows: int, columns: int, width: int) -> Tensor:
    """Return float patches (N, rows, columns, at most `width`)."""
    if maps.shape[2:] != (rows, columns):
        maps = average_cells(maps, rows, columns)
    patches = maps.permute(0, 2, 3, 1)
    if maps.shape[1] <= width:
        return patches
    projected = apply_linear(patches.flatten(0, 2), _make_projection(maps.shape[1], width, maps.device))
    return projected.unflatten(0, patches.shape[:3])


@cache
def _make_projection(channels: int, width: int, device: torch.device) -> Tensor:
    """Random orthonormal rows. Saved monitors depend on them, and NumPy keeps RandomState's stream fixed."""
    basis, triangle = np.linalg.qr(np.random.RandomState(0).standard_normal((channels, width)))
    return torch.from_numpy(basis * np.sign(triangle.diagonal())).T.contiguous().to(device, torch.float32)


PATCHES = Tap("patches 1", pack_patches, (0.4, 0.75), cached=True)
"""A shallow layer for texture and a deep one for parts: blocks 5 and 9 of 12, or a ResNet's layer1 and layer3."""

THINGS = Tap("things 1", partial(pack_patches, side=8, width=_WIDE), (0.9,), cached=True)
"""A late layer, which tells what each part of the frame shows, on a coarse grid."""

DETAILS = Tap("details 1", pack_mean_of_layers, (0.4, 0.55), cached=True, zoomed=True)
"""Two middle layers of the zoomed view: blocks 5 and 7 of 12. The later ones find small defects less well."""

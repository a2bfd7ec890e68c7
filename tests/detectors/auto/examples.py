"""Made-up signals whose right answers are known."""

import torch

from whyood.detectors import Signals
from whyood.detectors.auto.quality import QUALITY
from whyood.detectors.patch.tap import PATCHES, THINGS, pack_patches

WIDTH, GRID, CHANNELS = 48, 9, 24


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def features(classes, spread=0.15, seed=0):
    """Class c lies along axis c."""
    return torch.eye(WIDTH)[torch.as_tensor(classes)] + spread * noise(len(classes), WIDTH, seed=seed)


def maps(count, seed=0):
    """Every patch lies along the first axis."""
    return torch.eye(CHANNELS)[0].view(-1, 1, 1) + 0.1 * noise(count, CHANNELS, GRID, GRID, seed=seed)


def signals(rows, inner=None, quality=None, **columns):
    packed = pack_patches(maps(len(rows), seed=len(rows)) if inner is None else inner)
    things = pack_patches(maps(len(rows), seed=len(rows) + 1) if inner is None else inner)
    quality = torch.zeros(len(rows), 4) if quality is None else quality
    return Signals(
        features=rows, taps={PATCHES.key: [packed, packed], THINGS.key: [things], QUALITY.key: [quality]}, **columns
    )

"""Maps with planted parts, and a detector whose kernels are set by hand."""

import io

import numpy as np
import torch
from PIL import Image

from whyood.detectors import CODE


def planted(sizes, channels=24, side=5, parts=2, seed=0):
    """Weak noise, in which part j of class c is channel `parts`·c + j, lit in a cell of its own in each image."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    maps = torch.rand(len(labels), channels, side * side, generator=random)
    cells = torch.rand(len(labels), side * side, generator=random).argsort(1)[:, :parts]
    for part in range(parts):
        strengths = 40 + 20 * torch.rand(len(labels), generator=random)
        maps[torch.arange(len(labels)), parts * labels + part, cells[:, part]] = strengths
    return maps.unflatten(2, (side, side)), labels, cells


def with_peaks(*peaks):
    """For `by_hand`: a map for each list of four peaks. Channel i peaks in cell i."""
    return torch.diag_embed(torch.tensor(peaks, dtype=torch.float32)).unflatten(2, (2, 2))


def by_hand(context=None, **settings):
    """Classes 0 and 2 of three have two patterns each: the four channels, with μ = 10 and σ = 2."""
    maps = torch.rand(5, 4, 2, 2, generator=torch.Generator().manual_seed(0))
    detector = CODE(patterns=2, epochs=1, **settings)
    detector.fit(context=context, maps=maps, labels=[0, 0, 1, 2, 2], logits=np.zeros((5, 3)))
    detector.kernels_ = torch.eye(4).view(2, 2, 4)
    detector.locations_, detector.scales_ = torch.full((2, 2), 10.0).double(), torch.full((2, 2), 2.0).double()
    return detector


def opened(data):
    return np.asarray(Image.open(io.BytesIO(data)))

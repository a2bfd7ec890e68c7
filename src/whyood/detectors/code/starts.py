"""Where a class's kernels start. The loss has many minima, so this decides much of what they come to match."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.code.matching import correlate

Start = Literal["parts", "random"]

_CANDIDATES = 128


def start_kernels(start: Start, maps: Tensor, patterns: int, random: np.random.Generator) -> Tensor:
    """Choose the starting kernels (patterns, channels), given a sample of the class's maps.

    "random" is the paper's start, from which several kernels often settle on one cell, or on the background.
    "parts" starts each halfway between the class's mean direction and that of a recurring part of its own.
    """
    channels = maps.shape[1]
    noise = torch.from_numpy(random.normal(0, math.sqrt(2 / (channels + 1)), (patterns, channels))).to(maps)
    if start == "random":
        return noise
    mean = maps.mean((0, 2, 3))
    # A little noise keeps the kernels apart where the maps offer too few parts.
    return (_find_recurring_parts(maps, mean, patterns, random) + normalize(mean, dim=0)) / 2 + noise / 50


def _find_recurring_parts(maps: Tensor, mean: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """The directions of sampled cells that stand out most in the class's other images, each in its own place."""
    images, cells = (torch.from_numpy(random.integers(n, size=_CANDIDATES)) for n in maps.flatten(2).shape[::2])
    candidates = normalize(maps.flatten(2)[images, :, cells] - mean)
    matches = correlate(maps, candidates).flatten(2)
    heights = matches.amax(2) - matches.mean(2)
    heights[images, torch.arange(_CANDIDATES)] = torch.nan
    recurrence = heights.nanmedian(0).values.nan_to_num(1)
    places = normalize(matches.softmax(2).sqrt().transpose(0, 1).flatten(1))
    taken, chosen = torch.zeros_like(recurrence), []
    for _ in range(count):
        chosen.append(int((recurrence * (1 - taken)).argmax()))
        taken = taken.maximum(places @ places[chosen[-1]])
    return candidates[chosen]

"""A pattern's mask, and other masks of its size to compare it with."""

import io

import numpy as np
import torch
from PIL import Image


def region(mask, pixels):
    return torch.from_numpy(np.array(Image.open(io.BytesIO(mask)).resize(pixels.shape[:0:-1])))


def moved(mask, random):
    """The same shape at a random place inside the frame."""
    spans = [mask.any(axis).nonzero()[:, 0] for axis in (1, 0)]
    shifts = [random.integers(-span[0], side - span[-1]) for span, side in zip(spans, mask.shape, strict=True)]
    return mask.roll([int(shift) for shift in shifts], (0, 1))


def centred(mask):
    """A disc of the same area in the middle, where photographs tend to have their subject."""
    y, x = (torch.arange(side) - side / 2 for side in mask.shape)
    return (y[:, None].hypot(x).flatten().argsort().argsort() < mask.sum()).view_as(mask)

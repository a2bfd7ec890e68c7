"""Checking a `Preprocess` against the transform that it stands for."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from whyood.models.preprocess import Preprocess

Transform = Callable[[Image.Image], Tensor]

# Widths and heights. They are odd, so that no pixel's centre falls on an edge, where nearest-neighbour filters differ.
SQUARE = ((301, 301), (45, 45))
OBLONG = ((403, 301), (257, 455), (47, 37))
# Of 255. Rounding moves a pixel by under 0.5 on average; another filter, or a shift by one pixel, by several.
_MOST_LEVELS = 1.0


def make_noise(size: tuple[int, int]) -> Image.Image:
    """Make a fixed picture of coloured noise, which shows any change of geometry. It leaves room for overshoot."""
    return Image.fromarray(np.random.default_rng(0).integers(48, 208, (size[1], size[0], 3), np.uint8))


def agrees_with(preprocess: Preprocess, transform: Transform, sizes: Sequence[tuple[int, int]]) -> bool:
    """Tell whether `preprocess` makes the same inputs as `transform`, but for rounding, from images of these sizes."""
    for size in sizes:
        image = make_noise(size)
        expected, pixels = transform(image), preprocess(image)
        if expected.shape != pixels.shape:
            return False
        if not (255 * preprocess.denormalise(expected) - pixels).abs().mean() <= _MOST_LEVELS:
            return False
    return True

"""Cutting the same part out of a frame, at whatever size it was decoded."""

import math

import numpy as np
from PIL import Image

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a frame's width and height."""

WHOLE_FRAME: Box = (0.0, 0.0, 1.0, 1.0)


def scale_box(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return a box in whole pixels of a frame of `size` (width, height). It has at least one."""
    left, top, right, bottom = (math.floor(share * side + 0.5) for share, side in zip(box, 2 * size, strict=True))
    left, top = min(left, size[0] - 1), min(top, size[1] - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def crop_box(image: Image.Image, box: Box) -> Image.Image:
    """Cut a box out of an image."""
    return image if box == WHOLE_FRAME else image.crop(scale_box(box, image.size))


def nest_box(inner: Box, outer: Box) -> Box:
    """Return where in the frame a box lies that is given within another."""
    left, top, width, height = outer[0], outer[1], outer[2] - outer[0], outer[3] - outer[1]
    return left + inner[0] * width, top + inner[1] * height, left + inner[2] * width, top + inner[3] * height


def find_nearest_cells(count: int, cells: int) -> np.ndarray:
    """Return which of `cells` along a side holds the centre of each of `count` pixels along it."""
    return (2 * np.arange(count) + 1) * cells // (2 * count)


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a mask (rows, columns) by `find_nearest_cells`."""
    return mask[find_nearest_cells(height, mask.shape[0])][:, find_nearest_cells(width, mask.shape[1])]

"""The unusual regions of flagged images, as boxes and masks in pixels of the source image."""

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from whyood.detectors.patch import Region
from whyood.detectors.patch.peaks import separate_peaks
from whyood.extraction.inputs import find_seen_box
from whyood.images.cropping import WHOLE_FRAME, Box, find_nearest_cells, nest_box, resize_mask, scale_box
from whyood.images.roi import Roi

_LEAST_CELLS = 256 * 256  # a coarse heat map is smoothed to this many before it is outlined


@dataclass(frozen=True)
class RegionBox:
    """One unusual region of a flagged image, in pixels of the upright source image.

    Attributes:
        row: The image's position in the results.
        path: The image's name.
        x: The box's left edge.
        y: The box's top edge.
        width: The box's width.
        height: The box's height.
        area: How many pixels the region has. They needn't fill the box.
        strength: The region's highest heat. Above 1, it alone raises the alarm.
    """

    row: int
    path: str
    x: int
    y: int
    width: int
    height: int
    area: int
    strength: float


def outline_regions(region: Region, size: tuple[int, int], roi: Roi | None = None) -> dict[str, Any]:
    """Return a value of `OUTLINE` for a frame of `size` (width, height), with the strongest box first."""
    left, top, right, bottom = bounds = scale_box(find_covered_box(region, size, roi), size)
    width, height = right - left, bottom - top
    scale = min(1.0, math.sqrt(max(_LEAST_CELLS, region.heat.size) / (width * height)))
    heat = resize_heat(region, max(1, round(width * scale)), max(1, round(height * scale)))
    if roi and (inside := roi.sample_mask(heat.shape[1], heat.shape[0])) is not None:
        heat = heat * inside
    rows, columns = find_nearest_cells(height, heat.shape[0]), find_nearest_cells(width, heat.shape[1])
    pixels = np.outer(np.bincount(rows), np.bincount(columns))

    boxes, mask = [], np.zeros(heat.shape, bool)
    for cells, strength in separate_peaks(heat):
        mask |= cells
        (y, last_y), (x, last_x) = (
            np.flatnonzero(cells.any(axis)[places])[[0, -1]].tolist() for axis, places in ((1, rows), (0, columns))
        )
        box = {"x": left + x, "y": top + y, "width": last_x + 1 - x, "height": last_y + 1 - y}
        boxes.append(box | {"area": int(pixels[cells].sum()), "strength": round(strength, 3)})
    encoded = io.BytesIO()
    Image.fromarray(mask).save(encoded, "PNG")
    return {"boxes": boxes, "bounds": list(bounds), "mask": encoded.getvalue()}


def find_covered_box(region: Region, size: tuple[int, int], roi: Roi | None = None) -> Box:
    """Return the part of a frame of `size` that a heat map covers: the ROI, less what the model's crop cuts off."""
    box = roi.box if roi else WHOLE_FRAME
    if region.preprocess is None or region.preprocess.resize is None:
        return box
    left, top, right, bottom = scale_box(box, size)
    seen = find_seen_box(region.preprocess, Image.new("L", (right - left, bottom - top)))
    return nest_box(tuple(seen.ravel().tolist()), box)


def resize_heat(region: Region, width: int, height: int) -> np.ndarray:
    """Return a heat map at another size, with the same peak."""
    heat = np.asarray(
        Image.fromarray(region.heat.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR)
    )
    return heat / max(float(heat.max()), 1e-9) * float(region.heat.max())


def place_heat(region: Region, size: tuple[int, int], roi: Roi | None = None) -> np.ndarray:
    """Return the heat (height, width) of each pixel of a frame of `size`. It is 0 where nothing is looked at."""
    left, top, right, bottom = scale_box(find_covered_box(region, size, roi), size)
    heat, inside = np.zeros(size[::-1], np.float32), roi.sample_mask(right - left, bottom - top) if roi else None
    heat[top:bottom, left:right] = resize_heat(region, right - left, bottom - top) * (1 if inside is None else inside)
    return heat


def draw_mask(outline: dict[str, Any] | None, size: tuple[int, int]) -> np.ndarray:
    """Return which pixels (height, width) of a frame of `size` are in the regions of an outline."""
    mask = np.zeros(size[::-1], bool)
    if outline:
        left, top, right, bottom = outline["bounds"]
        cells = np.asarray(Image.open(io.BytesIO(outline["mask"]), formats=["PNG"]))
        mask[top:bottom, left:right] = resize_mask(cells, right - left, bottom - top)
    return mask

"""The TIFFs that Pillow reads in part or not at all: those with a page or a band for each channel, and deep colour."""

import colorsys
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from whyood.errors import ImageError, first_line
from whyood.images.decoding import colour
from whyood.images.decoding.formats import MAX_PIXELS, check_pixels
from whyood.images.decoding.rendering import Rendering

_MOST_VALUES = 4 * MAX_PIXELS
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2


def read_channels(encoded: bytes, rendering: Rendering) -> tuple[Image.Image, int] | None:
    """Return the picture and its orientation; or None for a TIFF that Pillow reads whole.

    Of a stack in depth or in time, the first plane is taken.
    """
    import tifffile

    try:
        file = tifffile.TiffFile(io.BytesIO(encoded), _multifile=False)
        series, page = file.series[0], file.pages.first
    except Exception:  # Pillow names the damage
        return None
    sizes = dict(zip(series.axes, series.shape, strict=True))
    is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    bands = page.samplesperpixel - sum(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    is_deep_colour = page.photometric == _RGB and page.bitspersample != 8
    if not (is_deep_colour or (is_grey and (bands > 1 or sizes.get("C", 1) > 1))):
        return None
    check_pixels(page.imagewidth, page.imagelength)
    if math.prod(series.shape) > _MOST_VALUES:
        raise ImageError(f"its {' x '.join(map(str, series.shape))} values are over the limit of {_MOST_VALUES:,}")
    planes = _read_planes(series)
    if is_deep_colour:
        image = colour.from_array(np.dstack(list(planes[: 3 + (page.samplesperpixel > bands)])), rendering)
    else:
        planes = planes if sizes.get("C", 1) > 1 else planes[:bands]
        levels = [rendering.to_8_bits(plane, f"channel {n} of {len(planes)}") for n, plane in enumerate(planes, 1)]
        image = _mix_channels([255 - level if page.photometric == _WHITE_IS_ZERO else level for level in levels])
    return image, int(page.tags.valueof("Orientation", 1))


def _read_planes(series: Any) -> np.ndarray:
    """Read the channels (channels, height, width) at the first position along every other axis."""
    try:
        values = series.asarray(maxworkers=1)
    except (ValueError, ImportError, NotImplementedError) as error:
        if "imagecodecs" in str(error):
            raise ImageError("this TIFF's compression needs an extra: pip install 'whyood[tiff]'") from error
        raise ImageError(f"damaged TIFF: {first_line(error)}") from error
    values = values[tuple(slice(None) if axis in "CSYX" else 0 for axis in series.axes)]
    axes = [axis for axis in series.axes if axis in "CSYX"]
    values = np.moveaxis(values, [axes.index("Y"), axes.index("X")], [-2, -1])
    return values.reshape(-1, *values.shape[-2:])


def _mix_channels(levels: list[np.ndarray]) -> Image.Image:
    """Show up to three channels as red, green and blue, and more in evenly spaced hues."""
    hues = max(3, len(levels))
    colours = np.array([colorsys.hsv_to_rgb(number / hues, 1, 1) for number in range(len(levels))], np.float32)
    colours /= np.maximum(1, colours.sum(0))  # so that their sum is never past white
    mixed = np.zeros((*levels[0].shape, 3), np.float32)
    for level, shade in zip(levels, colours, strict=True):
        mixed += level[..., None] * shade
    return Image.fromarray(np.rint(mixed).astype(np.uint8))

"""The region of interest: the only part of each frame that a monitor looks at."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from whyood.errors import ImageError, UsageError
from whyood.images.cropping import Box, crop_box, resize_mask
from whyood.images.decoding.decode import Picture, decode
from whyood.io.atomic import StrPath, expand_home

type RoiSpec = StrPath | Sequence[int] | np.ndarray | Image.Image
"""A rectangle as (x, y, width, height) or "x,y,width,height"; or a mask that is black or 0 outside the region."""

OUTSIDE_GREY = 128
_LEAST_SIDE = 8
SHAPE_TOLERANCE = 0.01
_FORMS = "X,Y,WIDTH,HEIGHT in whole pixels, or a mask's file"


@dataclass(frozen=True)
class Roi:
    """A rectangle `bounds` (left, top, right, bottom) in frames of `size` (width, height), or a mask within it."""

    bounds: tuple[int, int, int, int]
    size: tuple[int, int] = (0, 0)
    """Of the frames. A rectangle has none until `fit_frames`."""
    mask: bytes | None = field(default=None, repr=False)
    """A 1-bit PNG of the rectangle."""

    @classmethod
    def parse(cls, spec: RoiSpec) -> Roi:
        """Read a rectangle or a mask, or raise UsageError."""
        if isinstance(spec, str) and not re.search(r"[^\d\s,;.()\[\]+-]", spec):
            spec = np.array(re.findall(r"[^\s,;()\[\]]+", spec))
        if isinstance(spec, str | os.PathLike | Image.Image) or np.ndim(spec) > 1:
            return cls._of_mask(_read_mask(spec))
        try:
            x, y, width, height = (int(str(value).removesuffix(".0")) for value in np.ravel(spec))
        except ValueError as error:
            raise UsageError(f"the ROI must be {_FORMS}, not {','.join(map(str, np.ravel(spec))):.60}") from error
        if min(x, y) < 0 or min(width, height) < _LEAST_SIDE:
            raise UsageError(
                f"the ROI must start inside the frame, and be {_LEAST_SIDE} pixels or more each way: give {_FORMS}"
            )
        return cls((x, y, x + width, y + height))

    @classmethod
    def _of_mask(cls, inside: np.ndarray) -> Roi:
        mask = Image.fromarray(inside)
        bounds = mask.getbbox()
        if bounds is None or min(bounds[2] - bounds[0], bounds[3] - bounds[1]) < _LEAST_SIDE:
            raise UsageError(f"the ROI's mask must be white where it counts: {_LEAST_SIDE} pixels or more each way")
        encoded = io.BytesIO()
        mask.crop(bounds).save(encoded, "PNG")
        return cls(bounds, mask.size, encoded.getvalue())

    def fit_frames(self, sizes: Sequence[tuple[int, int]]) -> Roi:
        """Return the ROI for normal images of these `sizes`, or raise UsageError if it doesn't suit them."""
        width, height = size = max(sizes, key=sizes.count)
        if other := next((other for other in sizes if not _is_same_shape(other, size)), None):
            raise UsageError(
                f"an ROI needs frames of one shape, and these are {width} x {height} and {other[0]} x {other[1]}"
            )
        if self.mask and not _is_same_shape(self.size, size):
            raise UsageError(
                f"the ROI's mask is {self.size[0]} x {self.size[1]}, and the images are {width} x {height}: give a "
                "mask of their shape"
            )
        if not self.mask and (self.bounds[2] > width or self.bounds[3] > height):
            raise UsageError(
                f"the ROI reaches to {self.bounds[2]}, {self.bounds[3]}, outside the frame of {width} x {height}: "
                "give X,Y,WIDTH,HEIGHT from the top left"
            )
        return self if self.mask else replace(self, size=size)

    @property
    def box(self) -> Box:
        """The rectangle, as shares of the frame."""
        (left, top, right, bottom), (width, height) = self.bounds, self.size
        return left / width, top / height, right / width, bottom / height

    @cached_property
    def key(self) -> str:
        """What tells it from any other ROI."""
        return hashlib.sha256(repr(self).encode() + (self.mask or b"")).hexdigest()

    @cached_property
    def inside(self) -> np.ndarray | None:
        """Which pixels of the rectangle count, or None if all do."""
        return np.asarray(Image.open(io.BytesIO(self.mask), formats=["PNG"])) if self.mask else None

    def sample_mask(self, width: int, height: int) -> np.ndarray | None:
        """Return `inside` at another size."""
        return None if self.inside is None else resize_mask(self.inside, width, height)

    def cut(self, picture: Picture) -> Picture:
        """Return the rectangle of a frame, grey outside any mask. A frame of another shape raises ImageError."""
        if not _is_same_shape(picture.size, self.size):
            raise ImageError(
                f"it is {picture.size[0]} x {picture.size[1]}, and the monitor's ROI is for frames shaped like "
                f"{self.size[0]} x {self.size[1]}"
            )
        image = crop_box(picture.image, self.box)
        if (inside := self.sample_mask(*image.size)) is not None:
            image = Image.composite(image, Image.new("RGB", image.size, (OUTSIDE_GREY,) * 3), Image.fromarray(inside))
        return Picture(image, (self.bounds[2] - self.bounds[0], self.bounds[3] - self.bounds[1]))

    def __str__(self) -> str:
        left, top, right, bottom = self.bounds
        rectangle = f"{right - left} x {bottom - top} pixels at {left}, {top} of {self.size[0]} x {self.size[1]}"
        return f"a mask within {rectangle}" if self.mask else rectangle


def _read_mask(spec: RoiSpec) -> np.ndarray:
    """Tell which pixels are brighter than half of the brightest, so that masks of 0 and 1 work, and JPEGs too."""
    try:
        if isinstance(spec, str | os.PathLike):
            spec = decode(expand_home(spec)).image
    except ImageError as error:
        raise UsageError(f"can't read the ROI {spec}: {error}. Give {_FORMS}") from error
    values = np.asarray(decode(spec).image if isinstance(spec, Image.Image) else spec)
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "biuf":
        raise UsageError(f"the ROI's mask must be numbers of the shape (height, width), not {values.shape}")
    values = values if values.ndim == 2 else values[..., :3].max(2)
    return values > values.max() / 2


def _is_same_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= SHAPE_TOLERANCE

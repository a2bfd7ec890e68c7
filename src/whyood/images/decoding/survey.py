"""Settling the scale of 16-bit and float pixels on a sample of the normal images."""

import io
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from whyood.errors import ImageError
from whyood.images.decoding import colour, depth
from whyood.images.decoding.decode import decode, read_encoded
from whyood.images.decoding.formats import is_tiff, open_image
from whyood.images.decoding.rendering import Rendering
from whyood.images.locations import RemotePath
from whyood.images.prefetch import prefetch
from whyood.images.sample import Sample


@dataclass(frozen=True)
class _Measuring(Rendering):
    """Notes the spread of all the values that it is asked to scale."""

    found: list[tuple[str, depth.Spread]] = field(default_factory=list)

    def _choose_window(self, values: np.ndarray, kind: str) -> depth.Window:
        self.found.append((kind, depth.measure_spread(values)))
        return 0.0, 1.0


def settle_rendering(samples: Iterable[Sample]) -> Rendering:
    """Choose a window for each kind of value in the samples. Those that can't be read have no say."""
    measuring = _Measuring()

    def measure(sample: Sample) -> None:
        with suppress(ImageError):
            data = read_encoded(sample.data) if isinstance(sample.data, RemotePath) else sample.data
            if may_need_window(data):
                decode(data, 1, measuring)

    for _ in chain.from_iterable(prefetch(samples, measure, 8)):
        pass
    by_kind = defaultdict(list)
    for kind, spread in measuring.found:
        by_kind[kind].append(spread)
    return Rendering({kind: depth.choose_set_window(by_kind[kind]) for kind in sorted(by_kind)})


def may_need_window(data: Any) -> bool:
    """Tell, without decoding, whether a sample's data may hold values of more than 8 bits."""
    if isinstance(data, np.ndarray):
        return data.dtype not in (np.uint8, bool)
    if isinstance(data, Image.Image):
        return colour.is_deep_grey(data)
    if not (isinstance(data, bytes) or (isinstance(data, Path) and data.is_file())):
        return False
    try:
        with io.BytesIO(data) if isinstance(data, bytes) else data.open("rb") as stream:
            if is_tiff(stream.read(4)):
                return True
            stream.seek(0)
            image = open_image(stream)
            return colour.is_deep_grey(image) or colour.is_deep_colour(image)
    except Exception:  # not a file for Pillow, as DICOM isn't; decoding will tell
        return True

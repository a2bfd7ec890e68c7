"""Folders of real images, written once to the temporary folder and kept for later runs."""

import io
import tempfile
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import data

ROOT = Path(tempfile.gettempdir(), "whyood-speed")
_TILE, _CAMERA = 224, (4032, 3024)


@cache
def _samples(file):
    """In an order that mixes the classes."""
    samples = list(data.images(file))
    return [samples[number] for number in np.random.default_rng(0).permutation(len(samples))]


def _folder(name, files):
    """`files` yields each one's relative path and bytes."""
    folder = ROOT / name
    if not (folder / ".whole").exists():
        for path, content in files:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        (folder / ".whole").touch()
    return folder


def photos(split, count, file="imagenette"):
    """JPEGs of 224 px, with a subfolder for each class."""

    def files():
        for number, sample in enumerate(islice(_samples(f"{file}/{split}.parquet"), count)):
            yield f"{sample.label}/{number}.jpg", sample.data

    return _folder(f"{file}-{split}-{count}", files())


def many_photos(count):
    """More JPEGs of 224 px than there are photographs: each of the first 200 is turned by many small angles."""

    def files():
        samples = _samples("imagenette/test.parquet")[:200]
        for number in range(count):
            turn, sample = number // len(samples), samples[number % len(samples)]
            Image.open(io.BytesIO(sample.data)).rotate(turn / 10).save(encoded := io.BytesIO(), "JPEG", quality=80)
            yield f"{sample.label}/{number}.jpg", encoded.getvalue()

    return _folder(f"many-{count}", files())


def large_photos(split, count):
    """JPEGs of 12 megapixels and about 3.5 MB, as from a phone. Each is a mosaic, to be detailed at every scale."""

    def files():
        tiles = [Image.open(io.BytesIO(s.data)).convert("RGB") for s in _samples(f"imagenette/{split}.parquet")[:500]]
        places = [(x, y) for x in range(0, _CAMERA[0], _TILE) for y in range(0, _CAMERA[1], _TILE)]
        random, mosaic = np.random.default_rng(0), Image.new("RGB", _CAMERA)
        for number in range(count):
            for place, tile in zip(places, random.integers(len(tiles), size=len(places)), strict=True):
                mosaic.paste(tiles[tile], place)
            mosaic.save(encoded := io.BytesIO(), "JPEG", quality=85)
            yield f"photos/{number}.jpg", encoded.getvalue()

    return _folder(f"large-{split}-{count}", files())


def small_crops(count):
    """JPEGs of 32 px, all different, cut from the photographs and filed under their classes."""

    def files():
        samples = _samples("imagenette/train.parquet")
        each = count // len(samples)
        for number, sample in enumerate(samples):
            image = Image.open(io.BytesIO(sample.data)).convert("RGB")
            for crop in range(each):
                left, top = (21 * step for step in divmod(crop * 100 // each, 10))
                image.crop((left, top, left + 32, top + 32)).save(encoded := io.BytesIO(), "JPEG")
                yield f"{sample.label}/{number}-{crop}.jpg", encoded.getvalue()

    return _folder(f"crops-{count}", files())

"""Small monitors that each release saved, with the scores that it gave, all from generated images.

`python -m tests.stored.monitors NAME...` writes them for the present format version. Never write an older
version's again: they stand for the files that users have.
"""

import io
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests import toys
from whyood import Monitor, archive

FOLDER = Path(__file__).parent


def toy_images():
    """Normal images, their labels, and new images of which the last two are unusual."""
    return *toys.pictures(60), toys.pictures(6, 500)[0] + toys.pictures(2, 500, ["odd"])[0]


def shapes(number, kind, size=(320, 240)):
    """One to three balls or boxes on a pale ground."""
    random = np.random.default_rng([number, *kind.encode()])
    image = Image.new("RGB", size, tuple(random.integers(200, 256, 3).tolist()))
    draw = ImageDraw.Draw(image)
    for _ in range(random.integers(1, 4)):
        left, top, side = random.uniform([0, 0, 0.2], [0.9, 0.6, 0.4]) * size[1]
        colour = tuple(random.integers(0, 180, 3).tolist())
        (draw.ellipse if kind == "ball" else draw.rectangle)([left, top, left + side, top + side], colour)
    return image


def shape_images(size=(320, 240)):
    """As `toy_images`. The first new image is also a normal one."""
    normal = [shapes(number, "ball", size) for number in range(36)]
    new = [normal[0], *(shapes(500 + n, "ball", size) for n in range(3)), *(shapes(n, "box", size) for n in range(2))]
    return normal, None, new


def large_shape_files():
    """JPEG files that are large enough to be decoded at a reduced size."""

    def encode(image):
        image.save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    normal, _, new = shape_images((1440, 1080))
    return list(map(encode, normal)), None, list(map(encode, new))


@dataclass(frozen=True)
class Stored:
    images: Callable
    options: dict = field(default_factory=dict)
    toy_model: bool = False
    downloads: bool = False
    updated: bool = False


_TOY = {"preprocess": toys.PREPROCESS, "precision": "float32"}
_WORDS = {"vocabulary": ["circle", "square", "dot"], "precision": "float32"}
_SEVERAL = ["auto", "knn:k=3", "mds", "energy", "gram", "code:epochs=2,patterns=2,traced=2"]
MONITORS = {
    "several": Stored(toy_images, {"detectors": _SEVERAL, **_TOY}, toy_model=True),
    "guard": Stored(toy_images, _TOY, toy_model=True),
    "updated": Stored(toy_images, {"detectors": ["auto", "knn:k=3"], **_TOY}, toy_model=True, updated=True),
    "zoomed": Stored(
        toy_images, {"detectors": "auto", "resolution": 64, "roi": np.tri(40, k=12), **_TOY}, toy_model=True
    ),
    "code": Stored(toy_images, {"detectors": "code:epochs=2,traced=4", **_TOY}, toy_model=True),
    "default_float32": Stored(toy_images, {"precision": "float32"}, downloads=True),
    "default_bfloat16": Stored(toy_images, {"precision": "bfloat16"}, downloads=True),
    "default_int8": Stored(shape_images, {"precision": "int8"}, downloads=True),
    "resnet_int8": Stored(
        shape_images, {"model": "timm/resnet18.a1_in1k", "detectors": "knn:k=3", "precision": "int8"}, downloads=True
    ),
    "vcn": Stored(shape_images, {"detectors": "vcn", **_WORDS}, downloads=True),
    "knn_and_vcn": Stored(
        large_shape_files, {"detectors": ["knn:k=3", "vcn"], **_TOY, **_WORDS}, toy_model=True, downloads=True
    ),
}


def write(name):
    stored = MONITORS[name]
    normal, labels, new = stored.images()
    monitor = Monitor(**({"model": toys.classifier()} if stored.toy_model else {}), false_alarm=0.1, **stored.options)
    file = FOLDER / f"version_{archive.VERSION}" / f"{name}.whyood"
    monitor.fit(normal, labels=labels, unseen=True)
    if stored.updated:
        monitor.update([toys.picture(0, "red").point(lambda value: value // 3)], ood=toys.pictures(5, 0, ["odd"])[0])
    monitor.save(file)
    monitor.score(new).save(file.with_suffix(".csv"))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write(name)

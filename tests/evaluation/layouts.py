"""Small data sets in the benchmarks' own layouts. Classes differ in colour, and unusual images are noise."""

import hashlib
import io

import numpy as np
import pytest
from PIL import Image


def picture(label, number, side=32):
    """Bands of the colour of class `label`, or noise where that is None. Each number gives another image."""
    random = np.random.default_rng([number, 999 if label is None else label])
    if label is None:
        return Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8))
    colour = 30 + 90 * (label // np.array([1, 3, 9]) % 3)
    bands = (np.arange(side) // (2 + label % 5) % 2 * 30)[:, None, None]
    return Image.fromarray((colour + bands + random.integers(-12, 6, (side, side, 3))).astype(np.uint8))


def write_folder(folder, labels, per_class, start=0):
    for label in labels:
        (folder / str(label)).mkdir(parents=True)
        for number in range(start, start + per_class):
            picture(label, number).save(folder / str(label) / f"{number}.png")
    return folder


def write_list(root, name, labels, per_class, start, folder="images_classic"):
    """benchmark_imglist/`name` and its images. A label of None is written as -1."""
    lines = []
    for label in labels:
        for number in range(start, start + per_class):
            relative = f"set {start}/{label}_{number}.png"
            (root / folder / relative).parent.mkdir(parents=True, exist_ok=True)
            picture(label, number).save(root / folder / relative)
            lines.append(f"{relative} {-1 if label is None else label}\n")
    file = root / "benchmark_imglist" / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(lines))
    return file


def write_lmdb(folder, images, kind="WEBP"):
    """An LSUN database. Returns the keys, in the order of `images`."""
    lmdb, keys = pytest.importorskip("lmdb"), []
    folder.mkdir(parents=True)
    with lmdb.open(str(folder), map_size=1 << 24) as environment, environment.begin(write=True) as writing:
        for image in images:
            encoded = io.BytesIO()
            image.save(encoded, kind, lossless=True)
            keys.append(hashlib.sha1(encoded.getvalue()).hexdigest())
            writing.put(keys[-1].encode(), encoded.getvalue())
    return keys

"""Time, memory and the monitor's size where the default zooms in: on very large pictures, and on very many."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common.tables import print_table
from benchmarks.common.timing import WHYOOD, process
from tests.support import data


def _write_bottles(folder, count, size):
    """Bottles, each turned a little and given grain, so that the files are as large as a camera's."""
    random, files = np.random.default_rng(0), sorted(data.require_root().glob("data/defects/mvtec_bottle/train/*/*"))
    grain = random.integers(-4, 5, (size[1], size[0], 1), np.int16)
    folder.mkdir()
    for number in range(count):
        image = Image.open(files[number % len(files)]).rotate(random.uniform(0, 360), fillcolor="white").resize(size)
        Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg")
    return folder


def _measure(count, size):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        normal, new = _write_bottles(folder / "normal", count, size), _write_bottles(folder / "new", 20, size)
        process(*WHYOOD, "fit", new, "-o", folder / "m.whyood", "--groups", "none")  # converts the model for this size
        fit = process(*WHYOOD, "fit", normal, "-o", folder / "m.whyood", "--groups", "none")
        score = process(*WHYOOD, "score", folder / "m.whyood", new, "--boxes", folder / "boxes.json")
        costs = [f"{cost.seconds:.0f} s, {cost.megabytes / 1024:.1f} GB" for cost in (fit, score)]
        row = [f"{count:,} of {size[0]} x {size[1]}", *costs, f"{(folder / 'm.whyood').stat().st_size / 1e6:.0f} MB"]
    print_table(["Normal images", "`fit`", "`score` on 20", "Monitor"], [row])


def pixels():
    """24 megapixels."""
    _measure(100, (6000, 4000))


def images(count: int = 3000):
    """Enough images to fill every bank."""
    _measure(count, (336, 336))


PARTS = [pixels, images]

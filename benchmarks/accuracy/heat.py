"""Whether the default's strongest box points at the cause, beside a box of its size put down at random."""

import io

import numpy as np
from PIL import Image

from benchmarks.common import tasks
from benchmarks.common.tables import print_table
from tests.support import data
from whyood import Monitor
from whyood.images import Source


def measure(name, train, samples, masks):
    """A flagged image with no box counts as a miss."""
    results = Monitor().fit(train).score(Source.of(name, list(samples)), explain=0)
    flagged, hits, chance, random = int(results.rejected.sum()), 0, 0, np.random.default_rng(0)
    for row, box in {box.row: box for box in reversed(results.regions)}.items():
        mask = masks[row]
        hits += mask[box.y : box.y + box.height, box.x : box.x + box.width].any()
        y, x = random.integers(np.array(mask.shape) - (box.height, box.width) + 1)
        chance += mask[y : y + box.height, x : x + box.width].any()
    return [name, f"{flagged} of {len(samples)}", f"{hits / flagged:.0%}", f"{chance / flagged:.0%}"]


def main():
    file = "magnetic_tile/test.parquet"
    marked = zip(data.images(file), tasks.column(file, "mask"), strict=True)
    tiles, masks = zip(*[(sample, mask) for sample, mask in marked if sample.label != "good"], strict=True)
    masks = [np.asarray(Image.open(io.BytesIO(mask)).convert("L")) > 127 for mask in masks]
    rows = [measure("tile defects", data.task("tile-defects")[0], tiles, masks)]

    train, normal, _ = data.task("living-dining")
    scenes, masks = tasks.pasted(list(normal), list(data.images("imagewoof/test.parquet", most=normal.total)))
    rows.append(measure("dogs pasted into rooms", train, scenes, masks))
    print_table(["", "Flagged", "The strongest box touches the mask", "At random"], rows)


PARTS = [main]

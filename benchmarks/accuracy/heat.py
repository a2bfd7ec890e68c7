"""Whether the default's heat map points at the cause, beside a peak put down at random."""

import io

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import adaptive_max_pool2d, max_pool2d

from benchmarks.common import tasks
from benchmarks.common.tables import print_table
from tests.support import data
from whyood import Monitor
from whyood.images import Source

GRID = 16


def beside(mask):
    """The cells that touch the mask, and their neighbours."""
    cells = adaptive_max_pool2d(torch.from_numpy(mask).float()[None], GRID)
    return max_pool2d(cells, 3, stride=1, padding=1)[0].numpy() > 0


def inside(mask):
    """The cells whose centre is in the mask."""
    rows, columns = (((np.arange(GRID) + 0.5) * side / GRID).astype(int) for side in mask.shape)
    return mask[np.ix_(rows, columns)]


def measure(name, train, samples, targets):
    """A flagged image with no heat map counts as a miss."""
    monitor = Monitor().fit(train)
    results = monitor.score(Source.of(name, list(samples)))
    flagged, hits, blamed = np.flatnonzero(results.rejected), [], []
    for row in flagged:
        explanation = monitor.explain(Source.of(name, [samples[row]]))
        hits.append(any(targets[row][finding.evidence.peak] for finding in explanation.findings))
        blamed.append(explanation.reason.startswith("one unusual region"))
    hits, chance = np.array(hits), np.mean([targets[row].mean() for row in flagged])
    among = f"{hits[blamed].mean():.0%} of {sum(blamed)}"
    return [name, f"{len(flagged)} of {len(samples)}", f"{hits.mean():.0%}", among, f"{chance:.0%}"]


def main():
    file = "magnetic_tile/test.parquet"
    marked = zip(data.images(file), tasks.column(file, "mask"), strict=True)
    tiles, masks = zip(*[(sample, mask) for sample, mask in marked if sample.label != "good"], strict=True)
    cells = [beside(np.asarray(Image.open(io.BytesIO(mask)).convert("L")) > 127) for mask in masks]
    rows = [measure("tile defects: on or beside the mask", data.task("tile-defects")[0], tiles, cells)]

    train, normal, _ = data.task("living-dining")
    scenes, masks = tasks.pasted(list(normal), list(data.images("imagewoof/test.parquet", most=normal.total)))
    rows.append(measure("dogs pasted into rooms: inside", train, scenes, [inside(mask) for mask in masks]))
    print_table(["Peak of the heat map", "Flagged", "Right", "Right, where the reason is a region", "At random"], rows)


PARTS = [main]

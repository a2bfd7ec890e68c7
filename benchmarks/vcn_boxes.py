"""Object detectors against the boxes that COCO's annotators drew, by resolution and threshold.

    python -m benchmarks.vcn_boxes [MODEL] [--sides 384 512 768]

The first half of the images chooses the defaults, and the second half checks the choice.
"""

import argparse
import time

import numpy as np
import pyarrow.parquet as pq
import torch
from torchvision.ops import box_iou

from benchmarks import data
from whyood.images.decode import decode
from whyood.models.objects import DEFAULT_MODEL, open_finder


def annotated(root, count=None):
    """Each image of coco256, with its boxes as corners and their category names."""
    for row in pq.read_table(root / "data/coco256/test.parquet").to_pylist()[:count]:
        boxes = np.array(row["objects"]["bbox"], dtype=np.float32)
        boxes[:, 2:] += boxes[:, :2]
        yield decode(row["image"]["bytes"]).image, boxes, row["objects"]["category"]


def matched(found, boxes, concepts):
    """For each detection, best first, whether it takes a box of its concept that is still free, at IoU 0.5."""
    overlaps = box_iou(torch.from_numpy(found.boxes), torch.from_numpy(boxes)).numpy()
    overlaps *= found.concepts[:, None] == concepts
    hits = np.zeros(len(found), bool)
    for number, row in enumerate(overlaps):
        if row.max() >= 0.5:
            hits[number] = True
            overlaps[:, row.argmax()] = 0
    return hits


def quality(detections, truths, vocabulary, thresholds):
    """Mean average precision over the categories present; and precision, recall and F1 at each threshold."""
    wanted = [np.array([vocabulary.index(name) for name in names]) for _, _, names in truths]
    hits = np.concatenate([matched(*args) for args in zip(detections, [t[1] for t in truths], wanted, strict=True)])
    scores, concepts = (np.concatenate([getattr(d, key) for d in detections]) for key in ("scores", "concepts"))
    order = np.argsort(-scores)
    hits, scores, concepts = hits[order], scores[order], concepts[order]
    areas = []
    for concept, count in zip(*np.unique(np.concatenate(wanted), return_counts=True), strict=True):
        own = hits[concepts == concept]
        precision = own.cumsum() / np.arange(1, len(own) + 1)
        areas.append(np.maximum.accumulate(precision[::-1])[::-1][own].sum() / count)
    total, points = sum(map(len, wanted)), {}
    for threshold in thresholds:
        kept = hits[scores >= threshold]
        points[threshold] = kept.sum() / max(1, len(kept)), kept.sum() / total, 2 * kept.sum() / (len(kept) + total)
    return float(np.mean(areas)), points


def detect(finder, truths):
    return finder([finder.prepare(image, image.size, "") for image, _, _ in truths])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--sides", type=int, nargs="+", default=[384, 512, 768])
    parser.add_argument("--thresholds", type=float, nargs="+", default=[0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5])
    parser.add_argument("--first-half", action="store_true", help="leave the second half out")
    options = parser.parse_args()
    truths = list(annotated(data.require_root()))
    half = len(truths) // 2
    truths = truths[:half] if options.first_half else truths
    parts = {
        "first half": range(half),
        "second half": range(half, len(truths)),
        "3:2 or longer": [n for n, (image, _, _) in enumerate(truths) if max(image.size) >= 1.49 * min(image.size)],
    }
    for side in options.sides:
        finder = open_finder(f"{options.model}:side={side}", "coco")
        start = time.perf_counter()
        found = detect(finder, truths)
        print(f"side {side}: {len(truths) / (time.perf_counter() - start):.1f} images/s")
        for name, rows in filter(lambda part: part[1], parts.items()):
            chosen = [found[n] for n in rows], [truths[n] for n in rows]
            mean, points = quality(*chosen, finder.vocabulary, options.thresholds)
            cells = "  ".join(f"{t}: " + "/".join(f"{100 * v:.0f}" for v in point) for t, point in points.items())
            print(f"  {name} ({len(rows)}): AP50 {100 * mean:.1f}  precision/recall/F1 at {cells}", flush=True)


if __name__ == "__main__":
    main()

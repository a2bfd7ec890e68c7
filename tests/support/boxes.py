"""An object finder's boxes against those that COCO's annotators drew."""

import numpy as np
import pyarrow.parquet as pq
import torch
from torchvision.ops import box_iou

from whyood.images import decode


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

"""Which of a detector's many candidate boxes are kept."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from whyood.signals.detections import Detections

# Boxes below the threshold are soft evidence: they fill up to KEPT places, down to FLOOR times the threshold.
KEPT = 100
FLOOR = 0.03
MOST_OBJECTS = 1000
_CANDIDATES = 600
_OVERLAP = 0.5
_NESTED = 0.8


def keep_strongest(
    boxes: np.ndarray, concepts: np.ndarray, scores: np.ndarray, size: tuple[int, int], threshold: float
) -> Detections:
    """The boxes to keep, best first, cut to the frame."""
    order = np.argsort(-scores, kind="stable")
    objects, visible = int((scores >= threshold).sum()), int((scores >= FLOOR * threshold).sum())
    order = order[: max(min(objects, MOST_OBJECTS), min(visible, KEPT))]
    corners = np.clip(boxes[order], 0, (*size, *size)).astype(np.float32)
    return Detections(corners, concepts[order].astype(np.int64), scores[order].astype(np.float32), size, threshold)


def suppress_overlaps(corners: Tensor, scores: Tensor, size: tuple[int, int], threshold: float) -> Detections:
    """Choose among (queries, 4) corners in pixels and (queries, concepts) scores.

    A box may stand for several concepts. Of two boxes of one concept that mostly overlap, or of which one
    lies within the other, the weaker goes.
    """
    from torchvision.ops import nms  # seconds to import, which a command without objects is spared

    frame = torch.tensor((*size, *size), dtype=torch.float64)
    corners = torch.minimum(corners.double().clamp(min=0), frame)
    inside = (corners[:, 2:] > corners[:, :2]).all(1, keepdim=True)
    best, index = (scores * inside).flatten().topk(min(_CANDIDATES, scores.numel()))
    boxes, concepts = corners[index // scores.shape[1]], index % scores.shape[1]
    # Each concept's boxes are moved to a place of their own, so that one pass suppresses within concepts only.
    kept = nms(boxes / frame + 2 * concepts[:, None], best.double(), _OVERLAP)
    return _drop_nested(
        keep_strongest(boxes[kept].numpy(), concepts[kept].numpy(), best[kept].numpy(), size, threshold)
    )


def _drop_nested(found: Detections) -> Detections:
    """Drop boxes that lie within another of their concept. Models box a chair and also its back."""
    low, high = found.boxes[:, :2], found.boxes[:, 2:]
    areas = (high - low).prod(axis=1)
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(min=0).prod(axis=2)
    nested = np.triu(
        (shared > _NESTED * np.minimum.outer(areas, areas)) & (found.concepts[:, None] == found.concepts), 1
    )
    kept = np.ones(len(found), bool)
    for stronger in np.flatnonzero(nested.any(axis=1)):
        if kept[stronger]:
            kept &= ~nested[stronger]
    return replace(found, boxes=found.boxes[kept], concepts=found.concepts[kept], scores=found.scores[kept])

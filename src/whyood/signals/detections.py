"""The objects found in one image."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image.

    Args:
        boxes: (n, 4): x1, y1, x2, y2 in pixels of the upright, unpadded image.
        concepts: (n,) positions in the vocabulary.
        scores: (n,) confidences from 0 to 1.
        size: The image's (width, height).
        threshold: The score from which a box counts as an object. Fainter ones are soft evidence.
    """

    boxes: np.ndarray
    concepts: np.ndarray
    scores: np.ndarray
    size: tuple[int, int]
    threshold: float = 0.5

    def __len__(self) -> int:
        return len(self.concepts)

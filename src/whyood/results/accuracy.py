"""What a classifier gains when the images that a detector rejects are set aside."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Accuracy:
    """A classifier's accuracy on labelled images. Printing it gives the figures in words.

    Attributes:
        images: How many have a label. One whose label is no class of the classifier counts as wrong.
        of_all: The accuracy on all of them.
        coverage: The share of them that are kept.
        of_kept: The accuracy on those.
        by_softmax: The accuracy on as many that are kept by softmax confidence instead.
    """

    images: int
    of_all: float
    coverage: float
    of_kept: float
    by_softmax: float

    @classmethod
    def of(cls, correct: np.ndarray, kept: np.ndarray, confidences: np.ndarray) -> Accuracy | None:
        """Measure it from a value for each image; None if none is kept."""
        if not kept.any():
            return None
        by_softmax = 1 - compute_risks(correct, -confidences)[kept.sum() - 1]
        return cls(len(correct), *map(float, (correct.mean(), kept.mean(), correct[kept].mean(), by_softmax)))

    def __str__(self) -> str:
        return (
            f"Accuracy: {self.of_all:.1%} on all {self.images:,} labelled images, and {self.of_kept:.1%} on the "
            f"{self.coverage:.1%} that are kept. Keeping as many by softmax confidence gives {self.by_softmax:.1%}."
        )


def compute_risks(correct: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the share of errors among the 1, 2, 3... images of lowest score. Tied images share their errors."""
    _, ties, counts = np.unique(scores, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(ties, ~correct) / counts, counts)
    return errors.cumsum() / np.arange(1, len(errors) + 1)

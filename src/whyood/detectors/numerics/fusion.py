"""Several kinds of score made into one, so that one which sees nothing can't hide one which does."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from whyood.errors import WhyoodError

_QUARTILES_APART = 1.349  # in a Gaussian's standard deviations


@dataclass(frozen=True, eq=False)
class Fusion:
    """Combines M columns of scores as log mean exp z, with z = (score − `centre`) / `spread`.

    That is the mean of z where the columns agree, and within log M of the highest where they don't.
    Save it as `state()`, and load it as `Fusion(**state)`.
    """

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, normal: np.ndarray, usual: float = 0) -> Fusion:
        """Fit to scores (N, M) of normal images that the detectors were not fitted on. A few outliers do no harm.

        A few scores can agree by chance. Where a `usual` spread is known, none is taken to be below `usual`/√N.
        """
        normal = np.asarray(normal, np.float64)
        if normal.ndim != 2 or not normal.size or not np.isfinite(normal).all():
            raise WhyoodError("scores to combine must be finite, with a row for each of one or more images")
        low, centre, high = np.percentile(normal, [25, 50, 75], axis=0)
        spread = (high - low) / _QUARTILES_APART
        # Where most scores are tied, the next of these that is more than rounding stands in.
        for other in (normal.std(0), 1e-3 * np.abs(centre), 1.0):
            spread = np.where(spread > 1e-9 * np.abs(centre) + 1e-30, spread, other)
        return cls(centre, np.maximum(spread, usual / len(normal) ** 0.5))

    @classmethod
    def weighted(
        cls, normal: Sequence[np.ndarray], log_weights: Sequence[float], usual: float = 0, slopes: ArrayLike = 1
    ) -> Fusion:
        """Fit each column to its own normal scores, of any length. Its z is then slope·z + log weight."""
        parts = [cls.fit(np.asarray(column)[:, None], usual) for column in normal]
        centre, spread = np.concatenate([p.centre for p in parts]), np.concatenate([p.spread for p in parts])
        spread = spread / slopes
        return cls(centre - spread * np.asarray(log_weights), spread)

    def standardise(self, scores: Tensor | np.ndarray) -> Tensor:
        """Return z (N, M): how far above a typical normal image each score is."""
        return (torch.as_tensor(scores, dtype=torch.float64) - torch.tensor(self.centre)) / torch.tensor(self.spread)

    def combine(self, scores: Tensor | np.ndarray) -> Tensor:
        """One score (N,) for each row."""
        return self.standardise(scores).logsumexp(1) - math.log(len(self.centre))

    def find_alarms(self, alarm: float) -> np.ndarray:
        """Return the score (M,) with which each column alone takes the combined score to `alarm`."""
        return self.centre + self.spread * (alarm + math.log(len(self.centre)))

    def find_leaders(self, scores: Tensor | np.ndarray) -> np.ndarray:
        """The column (N,) that adds most to each row's combined score."""
        return self.standardise(scores).argmax(1).numpy()

    def state(self) -> dict[str, Any]:
        """Return the keywords that make this fusion again."""
        return asdict(self)

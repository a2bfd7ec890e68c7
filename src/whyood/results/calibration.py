"""From a score to a p-value, by its rank among normal images that nothing was fitted on."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from whyood.errors import UsageError

# A larger calibration set gives a steadier rate, and a larger fitting set a better detector.
_SHARE = 0.25
_ENOUGH = 5000
_ROUNDING = 1e-9


def check_rate(rate: float, name: str = "the false-alarm rate") -> float:
    """Return a rate as a float, or raise UsageError unless it is between 0 and 1."""
    if not (isinstance(rate, int | float | np.floating) and 0 < rate < 1):
        raise UsageError(f"{name} must be a fraction between 0 and 1, such as 0.05, not {rate!r}")
    return float(rate)


def count_needed(rate: float) -> int:
    """Return the fewest calibration images with which a p-value can be as low as `rate`."""
    return max(1, math.ceil(1 / rate - 1 - _ROUNDING))


def count_to_hold_out(groups: int, rate: float) -> int:
    """About a quarter of `groups`, rounded to a number at which `rate` is met exactly and not undershot."""
    alarms = max(1, round(rate * min(_SHARE * groups, max(_ENOUGH, 20 / rate))))
    return max(1, math.ceil(alarms / rate - 1 - _ROUNDING))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The scores of n normal images, by which p = (1 + how many are at least as high) / (n + 1).

    They are of one image from each group, such as a burst of frames. An image of a new normal group is then
    one more like them, and p ≤ α has a chance of at most α.
    """

    scores: np.ndarray
    """Ascending."""
    ranks_within_set: bool = False
    """Whether the images to be judged are the calibration images themselves. An image is then one of the n already."""

    @classmethod
    def of(cls, scores: np.ndarray, *, ranks_within_set: bool = False) -> "Calibration":
        """Calibrate on finite scores, in any order."""
        return cls(np.sort(scores), ranks_within_set)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def steps(self) -> int:
        """The number that p-values are fractions of."""
        return len(self) + (not self.ranks_within_set)

    def p_values(self, scores: Tensor | np.ndarray) -> Tensor:
        """Return each score's p-value, or NaN where the score is not finite.

        Ties, and what differs from one by rounding alone, count against the alarm.
        """
        scores = torch.as_tensor(scores, dtype=torch.float64)
        below = torch.searchsorted(torch.tensor(self.scores, dtype=torch.float64), scores - 1e-6 * scores.abs())
        return ((self.steps - below).clamp_min(1).double() / self.steps).where(scores.isfinite(), torch.nan)

    def threshold(self, rate: float) -> float:
        """The score above which an image is flagged."""
        alarms = int((np.arange(1, self.steps + 1) / self.steps <= rate).sum())
        return float(self.scores[self.steps - alarms - 1]) if alarms else math.inf

    def compute_achieved_rate(self, rate: float) -> float:
        """The false-alarm rate that asking for `rate` gives, since p-values come in steps."""
        return math.floor(rate * self.steps + _ROUNDING) / self.steps


def find_discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Which images to flag so that, on average, at most `rate` of those flagged are normal.

    This is Benjamini and Hochberg's rule, which holds for p-values that share one calibration set (Bates et
    al., "Testing for outliers with conformal p-values", 2023).
    """
    ordered = np.sort(p_values)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= (passing[-1] if len(passing) else 0)

"""From a score to a p-value, by its rank among normal images that were scored as new ones would be."""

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

    There is one for each group, such as a burst of frames. Where those groups were held out, an image of a new normal
    group is one more like them, and p ≤ α has a chance of at most α.
    """

    scores: np.ndarray
    """Ascending."""
    ranks_within_set: bool = False
    """Whether the images to be judged are the calibration images themselves. An image is then one of the n already."""
    interpolated: bool = False
    """Whether p falls evenly from one score to the next, so that a small set can meet a rate between its steps."""
    images: int | None = None
    """How many images the scores stand for, where that is more than one each."""
    highest: float | None = None
    """The highest score among those images."""

    @classmethod
    def of(cls, scores: np.ndarray, *, ranks_within_set: bool = False) -> Calibration:
        """Calibrate on finite scores, in any order."""
        return cls(np.sort(scores), ranks_within_set)

    @classmethod
    def of_groups(cls, scores: np.ndarray, groups: np.ndarray, count: int, *, interpolated: bool) -> Calibration:
        """Calibrate on `count` evenly spaced quantiles of finite scores, among which every group weighs the same."""
        _, membership, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order = scores.argsort()
        shares = np.cumsum(1 / sizes[membership[order]]) / len(sizes)
        quantiles = scores[order[np.searchsorted(shares, (np.arange(count) + 0.5) / count)]]
        return cls(quantiles, False, interpolated, len(scores), float(scores.max()))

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
        scores, normal = torch.as_tensor(scores, dtype=torch.float64), torch.tensor(self.scores, dtype=torch.float64)
        lowered = scores - 1e-6 * scores.abs()
        below = torch.searchsorted(normal, lowered)
        ranks = (self.steps - below).double()
        if self.interpolated:
            low, high = normal[(below - 1).clamp_min(0)], normal[below.clamp_max(len(self) - 1)]
            ranks = ranks - ((lowered - low) / (high - low)).where(high > low, 0)
        return (ranks.clamp_min(1) / self.steps).where(scores.isfinite(), torch.nan)

    def reaches(self, rate: float) -> bool:
        """Tell whether there are enough scores for a p-value as low as `rate`."""
        return 1 / self.steps <= rate

    def threshold(self, rate: float) -> float:
        """The score above which an image is flagged."""
        if not self.reaches(rate):
            return math.inf
        passing = self.steps * (1 - self.compute_achieved_rate(rate))
        return float(np.interp(passing - 1 if self.interpolated else round(passing) - 1, range(len(self)), self.scores))

    def compute_achieved_rate(self, rate: float) -> float:
        """The false-alarm rate that asking for `rate` gives, where p-values come in steps."""
        if self.interpolated and self.reaches(rate):
            return rate
        return math.floor(rate * self.steps + _ROUNDING) / self.steps

    @property
    def limit(self) -> float:
        """The highest score of any calibration image."""
        return float(self.scores[-1]) if self.highest is None else self.highest

    def describe_beyond(self, score: float) -> str | None:
        """Say how far a score is beyond those of all the normal images, if it is. Its p-value can't tell that."""
        if self.ranks_within_set or not score > self.limit:
            return None
        words, typical = f"beyond all {self.images or len(self):,} normal images", float(np.median(self.scores))
        if self.limit == typical:
            return words
        times = (score - typical) / (self.limit - typical)
        return f"just {words}" if times < 1.05 else f"{words}, and {times:,.1f} times as far out as the furthest"


def find_discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Which images to flag so that, on average, at most `rate` of those flagged are normal.

    This is Benjamini and Hochberg's rule, which holds for p-values that share one calibration set (Bates et
    al., "Testing for outliers with conformal p-values", 2023).
    """
    ordered = np.sort(p_values)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= (passing[-1] if len(passing) else 0)

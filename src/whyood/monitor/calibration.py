"""From a score to a p-value, by its rank among normal images that nothing was fitted on."""

import math
from dataclasses import dataclass

import numpy as np

from whyood.errors import UsageError

# A larger calibration set gives a steadier rate, and a larger fitting set a better detector.
_SHARE = 0.25
_ENOUGH = 5000
_ROUNDING = 1e-9


def check_rate(rate: float, name: str = "the false-alarm rate") -> float:
    if not (isinstance(rate, int | float | np.floating) and 0 < rate < 1):
        raise UsageError(f"{name} must be a fraction between 0 and 1, such as 0.05, not {rate!r}")
    return float(rate)


def least_needed(rate: float) -> int:
    """With fewer calibration images than this, no p-value can be as low as `rate`."""
    return max(1, math.ceil(1 / rate - 1 - _ROUNDING))


def to_hold_out(groups: int, rate: float) -> int:
    """About a quarter of `groups`, rounded to a number at which `rate` is met exactly and not undershot."""
    alarms = max(1, round(rate * min(_SHARE * groups, max(_ENOUGH, 20 / rate))))
    return max(1, math.ceil(alarms / rate - 1 - _ROUNDING))


@dataclass(frozen=True, eq=False)
class Calibration:
    """With G groups, p = (1 + Σ_g the share of group g that scores at least as high) / (G + 1).

    A group, such as a burst of frames, so counts once. For an image of a new normal group, p ≤ α has a chance
    of at most α (Lee, Barber and Willett, "Distribution-free inference with hierarchical data", 2023).
    """

    scores: np.ndarray
    """Ascending."""
    above: np.ndarray
    """The weight of each score and all after it, and then 0."""
    leaders: np.ndarray
    """The score of one image of each group."""
    own: bool = False
    """Whether the images to be judged are these very ones, which then count in place of the added 1."""

    @classmethod
    def of(cls, scores: np.ndarray, groups: np.ndarray | None = None, *, own: bool = False) -> "Calibration":
        groups = np.arange(len(scores)) if groups is None else groups
        _, first, membership, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        order = np.argsort(scores, kind="stable")
        above = np.cumsum(1 / sizes[membership][order][::-1])[::-1]
        return cls(scores[order], np.append(above.round(9), 0.0), scores[first], own)

    @classmethod
    def restore(cls, state: dict[str, np.ndarray]) -> "Calibration":
        """From a file, whose arrays must agree: wrong ones would give wrong p-values and no error."""
        scores, above, leaders = (state[name] for name in ("scores", "above", "leaders"))
        shaped = scores.ndim == leaders.ndim == 1 and above.shape == (len(scores) + 1,) and len(leaders) > 0
        shaped = shaped and all(isinstance(a, np.ndarray) and a.dtype.kind == "f" for a in (scores, above, leaders))
        ordered = shaped and (scores[:-1] <= scores[1:]).all() and (np.diff(above) <= 0).all() and above[-1] == 0
        if not (ordered and round(above[0]) == len(leaders) and np.isin(leaders, scores).all()):
            raise ValueError("its calibration scores are inconsistent")
        return cls(scores, above, leaders)

    def __len__(self) -> int:
        """The number of groups."""
        return len(self.leaders)

    @property
    def steps(self) -> int:
        """p-values are multiples of 1/steps, where each group is one image."""
        return len(self) + (not self.own)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """Ties, and what differs from one by rounding alone, count against the alarm."""
        lowered = scores - 1e-6 * np.abs(scores)
        return ((not self.own) + self.above[np.searchsorted(self.scores, lowered, "left")]) / self.steps

    def threshold(self, rate: float) -> float:
        """The score above which an image is flagged."""
        flagged = ((not self.own) + self.above) / self.steps <= rate
        return float(self.scores[flagged.argmax() - 1]) if flagged.any() else math.inf

    def achieved(self, rate: float) -> float:
        """The false-alarm rate that asking for `rate` gives, since p-values come in steps."""
        return math.floor(rate * self.steps + _ROUNDING) / self.steps


def discoveries(p_values: np.ndarray, rate: float) -> np.ndarray:
    """Which images to flag so that, on average, at most `rate` of those flagged are normal.

    This is Benjamini and Hochberg's rule, which holds for p-values that share one calibration set (Bates et
    al., "Testing for outliers with conformal p-values", 2023).
    """
    ordered = np.sort(p_values)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= (passing[-1] if len(passing) else 0)

"""Whether a batch as a whole is more unusual than the calibration images."""

import math

import numpy as np

LEVEL = 0.01
"""A batch has drifted where its p-value is at most this."""
LEAST_GROUPS = 10


def compute_drift_p_value(normal: np.ndarray, new: np.ndarray, rate: float) -> float | None:
    """Test a batch for drift, from the scores of independent images on each side; None if it is too small to say.

    The images' own p-values share one calibration set, so they can't be tested as independent. Two tests on
    the joint ranks allow for that: Mann and Whitney's, for a shift of all images, and an exact one of the number
    above the threshold, for a few far ones. The lower p-value is doubled.
    """
    from scipy import stats

    if len(new) < LEAST_GROUPS:
        return None
    if np.ptp(np.concatenate([normal, new])) == 0:
        return 1.0
    shift = stats.mannwhitneyu(new, normal, alternative="greater").pvalue
    rank = max(1, math.floor(rate * (len(normal) + 1) + 1e-9))
    above = int((new > np.sort(normal)[-rank]).sum())
    excess = stats.betabinom.sf(above - 1, len(new), rank, len(normal) + 1 - rank)
    return float(np.clip(2 * min(shift, excess), 1e-12, 1))


def count_most_by_chance(images: int, calibration: int, achieved: float) -> int:
    """The number of false alarms among `images` that is exceeded in one run of 40."""
    from scipy import stats

    rank = achieved * (calibration + 1)
    if not images or not rank:
        return 0
    chances = stats.betabinom.pmf(np.arange(images + 1), images, rank, calibration + 1 - rank)
    return int(np.searchsorted(chances.cumsum(), 0.975))

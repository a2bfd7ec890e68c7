"""How well scores tell unusual images from normal ones. A higher score is more unusual; results are fractions."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn import metrics

from whyood.errors import WhyoodError

RESAMPLES = 1000
_VALUES_AT_ONCE = 1 << 18


def auroc(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute the area under the ROC curve.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        The chance that an unusual image scores above a normal one, with a tie counting half.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.

    Example:
        >>> auroc([0.1, 0.4], [0.3, 0.9])  # 0.75
    """
    return float(metrics.auc(*roc_curve(normal, unusual)))


def aupr_out(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute the area under the precision-recall curve, with the unusual images as positives.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        The area by trapezoids, from 0 to 1.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    return float(metrics.auc(*pr_curve(normal, unusual)))


def aupr_in(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute the area under the precision-recall curve, with the normal images as positives.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        The area by trapezoids, from 0 to 1.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    return aupr_out(-_as_scores(unusual), -_as_scores(normal))


def average_precision(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute the average precision, with the unusual images as positives.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        Σ (gain in recall)·precision, which doesn't interpolate over ties.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    return float(metrics.average_precision_score(*_label_scores(normal, unusual)))


def fpr95_ood_accepted(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute FPR95 as in OpenOOD v1.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        The share of unusual images accepted when 95% of normal ones are.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    return float(np.mean(_as_scores(unusual) <= threshold95(normal)))


def fpr95_id_rejected(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Compute FPR95 as in pytorch-ood and later OpenOOD.

    Args:
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.

    Returns:
        The share of normal images rejected when 95% of unusual ones are.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    return fpr95_ood_accepted(-_as_scores(unusual), -_as_scores(normal))


def threshold95(normal: ArrayLike) -> float:
    """The lowest score that 95% or more of the normal images don't exceed."""
    ordered = np.sort(_as_scores(normal))
    return float(ordered[-(-95 * len(ordered) // 100) - 1])


def roc_curve(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The shares of normal and of unusual images flagged, at each threshold."""
    return metrics.roc_curve(*_label_scores(normal, unusual))[:2]


def pr_curve(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision at each threshold, ending in the point (0, 1)."""
    precision, recall, _ = metrics.precision_recall_curve(*_label_scores(normal, unusual))
    return recall, precision


def verdict_metrics(normal_flagged: ArrayLike, unusual_flagged: ArrayLike) -> dict[str, float]:
    """Measure verdicts that have been made.

    Args:
        normal_flagged: A true or false for each normal image.
        unusual_flagged: A true or false for each unusual image.

    Returns:
        `f1`, with the unusual images as positives, and `balanced_accuracy`.

    Raises:
        WhyoodError: A side is empty.
    """
    false_alarms, hits = (_as_scores(flags) != 0 for flags in (normal_flagged, unusual_flagged))
    return {
        "f1": float(2 * hits.sum() / (hits.sum() + false_alarms.sum() + len(hits))),
        "balanced_accuracy": float(hits.mean() + 1 - false_alarms.mean()) / 2,
    }


def compute_all_metrics(normal: ArrayLike, unusual: ArrayLike) -> dict[str, float]:
    """Every metric by name. F1 and balanced accuracy are those of flagging scores above `threshold95`."""
    normal, unusual = _as_scores(normal), _as_scores(unusual)
    measures = (auroc, aupr_in, aupr_out, average_precision, fpr95_ood_accepted, fpr95_id_rejected)
    threshold = threshold95(normal)
    found = {measure.__name__: measure(normal, unusual) for measure in measures}
    return found | verdict_metrics(normal > threshold, unusual > threshold)


def one_vs_rest(labels: ArrayLike, probabilities: ArrayLike) -> dict[str, float]:
    """Measure a classifier, taking each class against the rest.

    Args:
        labels: Each image's class, as a column of `probabilities`.
        probabilities: An array (images, classes).

    Returns:
        `accuracy`; and `auroc`, `average_precision` and `f1`, each weighted by the classes' sizes.

    Raises:
        WhyoodError: The two don't match, or there is only one class.
    """
    labels, probabilities = np.asarray(labels), np.asarray(probabilities, dtype=np.float64)
    present = np.unique(labels)
    if probabilities.ndim != 2 or len(labels) != len(probabilities) or len(present) < 2:
        raise WhyoodError("one-vs-rest needs a row of probabilities for each label, and two classes or more")
    if not np.isin(present, np.arange(probabilities.shape[1])).all():
        raise WhyoodError(f"labels must be column numbers from 0 to {probabilities.shape[1] - 1}")
    member, predicted = labels[:, None] == present, probabilities.argmax(1)
    scores = probabilities[:, present.astype(int)]
    return {
        "accuracy": float(np.mean(predicted == labels)),
        "auroc": float(metrics.roc_auc_score(member, scores, average="weighted")),
        "average_precision": float(metrics.average_precision_score(member, scores, average="weighted")),
        "f1": float(metrics.f1_score(labels, predicted, average="weighted", zero_division=0)),
    }


def interval(
    metric: Callable[[ArrayLike, ArrayLike], float],
    normal: ArrayLike,
    unusual: ArrayLike,
    *,
    confidence: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> tuple[float, float]:
    """Compute a percentile bootstrap interval of a metric. Each side is resampled by itself, and keeps its size.

    Args:
        metric: A function of the two sides, such as `auroc`.
        normal: The scores of normal images.
        unusual: The scores of unusual images. Higher is more unusual.
        confidence: The share of the resamples that the interval holds.
        resamples: How many to draw.
        seed: Seeds the draws.

    Returns:
        The lower and the upper end.

    Raises:
        WhyoodError: A side has no scores, or one that is not finite.
    """
    values = _bootstrap(
        [_make_resamplable(normal), _make_resamplable(unusual)], metric, resamples, seed, vectorized=False
    )
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def resample_aurocs(
    normal: ArrayLike, unusual_sets: Sequence[ArrayLike], *, resamples: int = RESAMPLES, seed: int = 0
) -> np.ndarray:
    """Bootstrap AUROCs (sets, resamples), without sorting any resample.

    A column draws the normal images once for all sets, so a mean over rows is a resample of the mean AUROC.
    """
    ordered, *sets = (_make_resamplable(scores) for scores in (np.sort(_as_scores(normal)), *unusual_sets))
    places = [(ordered.searchsorted(scores, "left"), ordered.searchsorted(scores, "right")) for scores in sets]

    def aurocs(drawn: np.ndarray, *drawn_sets: np.ndarray, axis: int) -> np.ndarray:
        drawn = np.atleast_2d(drawn)
        rows, width = len(drawn), len(ordered) + 1
        start = np.arange(rows)[:, None] * width
        # below[r, i] counts the normal images in resample r that come before place i.
        below = np.bincount((drawn + start + 1).ravel(), minlength=rows * width).reshape(rows, width).cumsum(1)
        wins = [
            (below.take(left[picks] + start) + below.take(right[picks] + start)).mean(axis)
            for (left, right), picks in zip(places, drawn_sets, strict=True)
        ]
        return np.array(wins) / (2 * len(ordered))

    return _bootstrap([np.arange(len(scores)) for scores in (ordered, *sets)], aurocs, resamples, seed, vectorized=True)


def _bootstrap(
    sides: list[np.ndarray], statistic: Callable, resamples: int, seed: int, *, vectorized: bool
) -> np.ndarray:
    return stats.bootstrap(
        sides,
        statistic,
        n_resamples=resamples,
        batch=max(1, _VALUES_AT_ONCE // sum(map(len, sides))),
        vectorized=vectorized,
        method="percentile",
        rng=np.random.default_rng(seed),
    ).bootstrap_distribution


def _make_resamplable(values: ArrayLike) -> np.ndarray:
    """Repeat a lone score, since SciPy refuses a sample of one. Its resamples are the same either way."""
    scores = _as_scores(values)
    return scores if len(scores) > 1 else scores.repeat(2)


def _as_scores(values: ArrayLike) -> np.ndarray:
    scores = np.asarray(values, dtype=np.float64)
    if scores.ndim != 1 or not len(scores) or not np.isfinite(scores).all():
        raise WhyoodError("a metric needs one or more finite scores on each side, in a flat list")
    return scores


def _label_scores(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    sides = _as_scores(normal), _as_scores(unusual)
    return np.repeat([0, 1], [len(side) for side in sides]), np.concatenate(sides)

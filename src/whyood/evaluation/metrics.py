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
    """The chance that an unusual image scores above a normal one, with a tie counting half."""
    return float(metrics.auc(*roc_curve(normal, unusual)))


def aupr_out(normal: ArrayLike, unusual: ArrayLike) -> float:
    """The area under the precision-recall curve by trapezoids, with the unusual images as positives."""
    return float(metrics.auc(*pr_curve(normal, unusual)))


def aupr_in(normal: ArrayLike, unusual: ArrayLike) -> float:
    """As `aupr_out`, with the normal images as positives."""
    return aupr_out(-_scores(unusual), -_scores(normal))


def average_precision(normal: ArrayLike, unusual: ArrayLike) -> float:
    """Σ (gain in recall)·precision, with the unusual images as positives. It doesn't interpolate over ties."""
    return float(metrics.average_precision_score(*_labelled(normal, unusual)))


def fpr95_ood_accepted(normal: ArrayLike, unusual: ArrayLike) -> float:
    """The share of unusual images accepted when 95% of normal ones are: FPR95 in OpenOOD v1."""
    return float(np.mean(_scores(unusual) <= threshold95(normal)))


def fpr95_id_rejected(normal: ArrayLike, unusual: ArrayLike) -> float:
    """The share of normal images rejected when 95% of unusual ones are: FPR95 in pytorch-ood and later OpenOOD."""
    return fpr95_ood_accepted(-_scores(unusual), -_scores(normal))


def threshold95(normal: ArrayLike) -> float:
    """The lowest score that 95% or more of the normal images don't exceed."""
    ordered = np.sort(_scores(normal))
    return float(ordered[-(-95 * len(ordered) // 100) - 1])


def roc_curve(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The shares of normal and of unusual images flagged, at each threshold."""
    return metrics.roc_curve(*_labelled(normal, unusual))[:2]


def pr_curve(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision at each threshold, ending in the point (0, 1)."""
    precision, recall, _ = metrics.precision_recall_curve(*_labelled(normal, unusual))
    return recall, precision


def verdict_metrics(normal_flagged: ArrayLike, unusual_flagged: ArrayLike) -> dict[str, float]:
    """F1, with the unusual images as positives, and balanced accuracy, from a true or false for each image."""
    false_alarms, hits = (_scores(flags) != 0 for flags in (normal_flagged, unusual_flagged))
    return {
        "f1": float(2 * hits.sum() / (hits.sum() + false_alarms.sum() + len(hits))),
        "balanced_accuracy": float(hits.mean() + 1 - false_alarms.mean()) / 2,
    }


def all_metrics(normal: ArrayLike, unusual: ArrayLike) -> dict[str, float]:
    """Every metric by name. F1 and balanced accuracy are those of flagging scores above `threshold95`."""
    normal, unusual = _scores(normal), _scores(unusual)
    measures = (auroc, aupr_in, aupr_out, average_precision, fpr95_ood_accepted, fpr95_id_rejected)
    threshold = threshold95(normal)
    found = {measure.__name__: measure(normal, unusual) for measure in measures}
    return found | verdict_metrics(normal > threshold, unusual > threshold)


def one_vs_rest(labels: ArrayLike, probabilities: ArrayLike) -> dict[str, float]:
    """Accuracy; and AUROC, average precision and F1 of each class against the rest, weighted by its size.

    `labels` are numbers of columns in `probabilities` (images, classes).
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
    """A percentile bootstrap interval of any metric. Each side is resampled by itself, and keeps its size."""
    values = _bootstrap([_resamplable(normal), _resamplable(unusual)], metric, resamples, seed, vectorized=False)
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)


def resampled_aurocs(
    normal: ArrayLike, unusual_sets: Sequence[ArrayLike], *, resamples: int = RESAMPLES, seed: int = 0
) -> np.ndarray:
    """Bootstrap AUROCs (sets, resamples), without sorting any resample.

    A column draws the normal images once for all sets, so a mean over rows is a resample of the mean AUROC.
    """
    ordered, *sets = (_resamplable(scores) for scores in (np.sort(_scores(normal)), *unusual_sets))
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


def _resamplable(values: ArrayLike) -> np.ndarray:
    """SciPy refuses a sample of one, whose resamples are those of the same value twice."""
    scores = _scores(values)
    return scores if len(scores) > 1 else scores.repeat(2)


def _scores(values: ArrayLike) -> np.ndarray:
    scores = np.asarray(values, dtype=np.float64)
    if scores.ndim != 1 or not len(scores) or not np.isfinite(scores).all():
        raise WhyoodError("a metric needs one or more finite scores on each side, in a flat list")
    return scores


def _labelled(normal: ArrayLike, unusual: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    sides = _scores(normal), _scores(unusual)
    return np.repeat([0, 1], [len(side) for side in sides]), np.concatenate(sides)

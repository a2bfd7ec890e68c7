"""The report on a comparison of detectors. Names stand in the page, beside the plots, and never inside them."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from whyood.evaluation import metrics
from whyood.evaluation.comparison import NORMAL, Evaluation
from whyood.evaluation.selective import SOFTMAX
from whyood.io.atomic import StrPath
from whyood.report.html import COLOURS, embed_plot, render, write_page

_PALETTE = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#1c2530", "#56b4e9", "#8c564b")
_FAINT = "#d3d9e0"
_NAMED = 6
_BINS = 32
_MOST_POINTS = 300
_MOST_MAPPED = 600

Scores = dict[str, dict[str, np.ndarray]]
"""By set, and then by detector."""


def write_report(evaluation: Evaluation, path: StrPath) -> None:
    """Write the page for an `Evaluation`."""
    ranked = evaluation.summary.detector.tolist()
    scores: Scores = {
        str(name): {detector: rows[f"score_{detector}"].to_numpy() for detector in ranked}
        for name, rows in evaluation.scores.groupby("set", sort=False)
    }
    unusual = [name for name in scores if name != NORMAL]
    set_colours = {NORMAL: COLOURS["normal"], **dict(zip(unusual, cycle(_PALETTE)))}
    colours = dict(zip(ranked[:_NAMED], _PALETTE, strict=False))
    rows = evaluation.metrics.sort_values("auroc", ascending=False, kind="stable")
    page = render(
        "evaluation.html",
        evaluation=evaluation,
        ranking=evaluation.summary.to_dict("records"),
        sets={name: rows[rows.ood == name].to_dict("records") for name in unusual},
        curves={name: _draw_curves(scores[NORMAL], scores[name], colours) for name in unusual},
        histograms={name: _outline_histograms({side: own[name] for side, own in scores.items()}) for name in ranked},
        kept=None if evaluation.kept is None else _tabulate_kept(evaluation.kept, ranked),
        risks=None if evaluation.risk_coverage is None else _draw_risks(evaluation.risk_coverage, ranked, colours),
        costs=None if evaluation.costs is None else evaluation.costs.set_index("detector").loc[ranked].to_dict("index"),
        map=_draw_map(evaluation.embeddings, set_colours),
        detector_colours=colours | ({"the others": _FAINT} if len(ranked) > _NAMED else {}),
        set_colours=set_colours,
    )
    write_page(page, path)


def _draw_curves(normal: dict[str, np.ndarray], unusual: dict[str, np.ndarray], colours: dict[str, str]) -> Markup:
    figure = Figure(figsize=(10, 3.9))
    kinds: list[tuple[Callable[..., Any], str, str, str]] = [
        (metrics.roc_curve, "ROC", "Normal images flagged", "Unusual images flagged"),
        (metrics.pr_curve, "Precision and recall", "Unusual images flagged", "Flagged images that are unusual"),
    ]
    for axes, (curve, title, across, up) in zip(figure.subplots(1, 2), kinds, strict=True):
        for detector in reversed(normal):  # the best on top
            x, y = curve(normal[detector], unusual[detector])
            kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
            axes.plot(x[kept], y[kept], colours.get(detector, _FAINT), linewidth=1.5 if detector in colours else 0.7)
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.01, 1.01), ylim=(0, 1.01))
        _label_in_percent(axes)
    figure.subplots_adjust(wspace=0.25)
    return embed_plot(figure, "ROC and precision-recall curves")


def _tabulate_kept(kept: pd.DataFrame, ranked: list[str]) -> dict[str, dict[str, Any]]:
    """Return the figures by set, and then by detector."""
    by_set = kept.set_index("detector").groupby("set", sort=False)
    return {str(name): rows.loc[ranked].to_dict("index") for name, rows in by_set}


def _draw_risks(curves: pd.DataFrame, ranked: list[str], colours: dict[str, str]) -> dict[str, Markup]:
    """Draw the risk-coverage curves of each set."""
    drawn = {}
    for name, rows in curves.groupby("set", sort=False):
        figure = Figure(figsize=(10, 3.2))
        axes = figure.subplots()
        for detector in reversed(ranked):
            own = rows[rows.detector == detector]
            width = 1.5 if detector in colours else 0.7
            axes.plot(own.coverage, own.risk, colours.get(detector, _FAINT), linewidth=width)
        own = rows[rows.detector == SOFTMAX]
        axes.plot(own.coverage, own.risk, COLOURS["ink"], linestyle="--", linewidth=1.2, label="Softmax confidence")
        axes.set(xlabel="Images kept", ylabel="Errors among them", xlim=(0, 1.01), ylim=(0, None))
        _label_in_percent(axes)
        axes.legend(frameon=False, loc="upper left")
        drawn[str(name)] = embed_plot(figure, "Risk-coverage curves")
    return drawn


def _label_in_percent(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def _outline_histograms(scores: dict[str, np.ndarray]) -> dict[str, Any]:
    """An outline for each set, in a box of 100 x 40. Scores too far out to show the rest go in the end bins."""
    low, high = np.quantile(np.concatenate(list(scores.values())), [0.01, 0.99])
    first, last = np.quantile(scores[NORMAL], [0.01, 0.99])
    if reach := 4 * (last - first):
        low, high = max(low, first - reach), min(high, last + reach)
    counts = {name: np.histogram(own.clip(low, high), _BINS, (low, high))[0] / len(own) for name, own in scores.items()}
    top, edges = max(own.max() for own in counts.values()), np.linspace(0, 100, _BINS + 1).repeat(2)

    def outline(shares: np.ndarray) -> Iterator[str]:
        for x, share in zip(edges, np.pad(shares.repeat(2), 1), strict=True):
            yield f"{x:.1f},{40 - 39 * share / top:.1f}"

    return {"low": low, "high": high, "outlines": {name: " ".join(outline(own)) for name, own in counts.items()}}


def _draw_map(embeddings: Mapping[str, np.ndarray], colours: dict[str, str]) -> Markup | None:
    """t-SNE of the features' directions, or their first two principal components where the images are few."""
    shown = {name: rows[: max(40, _MOST_MAPPED // len(embeddings))] for name, rows in embeddings.items()}
    rows = normalize(np.concatenate(list(shown.values()))) if shown else np.zeros((0, 0))
    if min(rows.shape) < 3 or not np.ptp(rows, axis=0).any():
        return None
    points = PCA(min(32, *rows.shape), random_state=0).fit_transform(rows)
    if len(points) > 60:
        points = TSNE(perplexity=20, max_iter=500, angle=0.7, random_state=0).fit_transform(points)
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    own = np.repeat([colours[name] for name in shown], [len(part) for part in shown.values()])
    order = np.random.default_rng(0).permutation(len(points))  # so that no set hides another
    axes.scatter(points[order, 0], points[order, 1], s=16, c=own[order], linewidths=0, alpha=0.85)
    axes.set_axis_off()
    return embed_plot(figure, "A map of the embeddings")

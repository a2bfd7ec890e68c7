"""The report on a batch. Its size doesn't grow with the number of results."""

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, PercentFormatter

from whyood import progress
from whyood.report.html import COLOURS, embed_plot, render
from whyood.report.layout import lay_out
from whyood.results.calibration import Calibration
from whyood.results.results import Results

_MOST_LISTED = 500
_MOST_RATES = 30
_BINS = 15, 50


def render_results(results: Results, most: int | None = None) -> str:
    """Make the page for a batch, with `most` of its flagged images."""
    table, cases, explained = results.to_arrow(), [], results.most_unusual(most)
    with progress.task("Drawing", len(explained)) as advance:
        for explanation, others in explained:
            cases.append((lay_out(explanation), others))
            advance(1)
    calibration, rate = results.run.calibration, results.run.false_alarm
    listed = table.filter(table["is_ood"] if results.summary.has_verdicts else table["score"].is_valid())
    return render(
        "results.html",
        summary=results.summary,
        distribution=_draw_distribution(results, calibration, rate)
        if calibration and rate and results.summary.scored
        else None,
        cases=cases,
        listed=listed.sort_by([("score", "descending")]).slice(0, _MOST_LISTED).to_pylist(),
        to_list=len(listed),
        failed=results.failed[:_MOST_LISTED],
        facts=results.run.facts,
        most_rates=_MOST_RATES,
    )


def _draw_distribution(results: Results, calibration: Calibration, rate: float) -> Markup:
    """Draw the histogram of the scores. Those too far out to show the rest are counted in the last bin."""
    run, scored = results.run, ~np.isnan(results.scores)
    scores, normal = results.scores[scored], calibration.scores
    flagged = results.rejected[scored] & run.gives_verdicts
    threshold = calibration.threshold(rate)
    if run.false_discovery:
        threshold = scores[flagged].min() if flagged.any() else np.inf
    low, high = min(scores.min(), normal[0]), max(scores.max(), normal[-1])
    limit = min(high, low + 4 * ((normal[-1] - low) or high - low))
    step = (limit - low) / np.clip(3 * np.sqrt(len(scores)), *_BINS) or 1.0
    # An edge lies just past the highest score that passes, so that no bar is part flagged.
    anchor = threshold + 1e-4 * step * (-1 if run.false_discovery else 1) if np.isfinite(threshold) else low
    edges = anchor + step * np.arange(np.floor((low - anchor) / step) - 1, np.ceil((limit - anchor) / step) + 2)

    def shares(values: np.ndarray, total: int) -> np.ndarray:
        return np.histogram(values.clip(edges[0], limit), edges)[0] / total

    figure = Figure(figsize=(13, 3.2))
    axes = figure.subplots()
    passed = shares(scores[~flagged], len(scores))
    middles, width = edges[:-1] + step / 2, 0.92 * step
    axes.bar(middles, passed, width, color=COLOURS["normal"], label="Not flagged" if run.gives_verdicts else "Ranked")
    if run.gives_verdicts:
        axes.bar(middles, shares(scores[flagged], len(scores)), width, passed, color=COLOURS["bad"], label="Flagged")
    if not calibration.ranks_within_set:
        axes.stairs(shares(normal, len(normal)), edges, color=COLOURS["ink"], label="Normal images")
    if np.isfinite(threshold):
        axes.axvline(threshold, color=COLOURS["ink"], linestyle="--", linewidth=1, label=f"Threshold ({threshold:.4g})")
    beyond = f"; the last bar holds all from {limit:.3g} to {high:.3g}" if limit < high else ""
    axes.set(xlabel=f"Score (higher is more unusual{beyond})", ylabel="Share of images")
    axes.yaxis.set_major_locator(MultipleLocator(np.ceil(25 * axes.get_ylim()[1]) / 100))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return embed_plot(figure, "The distribution of scores, with the threshold")

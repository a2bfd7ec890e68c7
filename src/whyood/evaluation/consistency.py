"""The CODE paper's benchmark: does a detector's confidence fall as normal images are degraded step by step?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from whyood import progress
from whyood.ensemble.ensemble import Panel, Specs
from whyood.errors import UsageError
from whyood.evaluation.fitted_run import Scored, Trial
from whyood.evaluation.outcome import Outcome, left_out_notes
from whyood.evaluation.perturbations import PERTURBATIONS, Perturbation, add_noise, signed_mean, srcc, verdict
from whyood.evaluation.resume import repeatable
from whyood.evaluation.subsets import thinned
from whyood.images import Images
from whyood.io.atomic import StrPath
from whyood.models.options import ModelOptions


@dataclass(frozen=True, eq=False, repr=False)
class Consistency(Outcome):
    """`summary` ranks the detectors by their mean of expected sign × SRCC."""

    srcc: pd.DataFrame
    """A row for each detector and perturbation."""
    curves: pd.DataFrame
    """The mean `confidence`, which is the negated score, at each `magnitude`."""

    def report(self, path: StrPath) -> None:
        """Write one HTML file with the table and the curves."""
        from whyood.report.evaluation_perturbed import write_report

        write_report(self, path)


def perturb(
    train: Images,
    id: Images,
    *,
    detectors: Specs = None,
    perturbations: Sequence[str] | None = None,
    most: int | None = None,
    labels: Any = "auto",
    seed: int = 0,
    resume: StrPath | None = None,
    **options: Any,
) -> Consistency:
    """Fit `detectors` on `train`, and rank their mean confidence in `id` (or `most` of it) along each perturbation.

    Finished magnitudes are kept in the folder `resume`. `labels` (of `train`) is as in `Monitor.fit`, and
    `options` are those of `ModelOptions`.
    """
    kinds = _chosen(perturbations)
    if options.get("detections"):
        raise UsageError("a detections file describes the unchanged images: perturbing needs an object model")
    panel = Panel(detectors, ModelOptions(**options), seed, keep_images=False)
    source = thinned(repeatable(id), most)
    trial = Trial(panel, repeatable(train, labels=labels), None, resume)
    done: dict[Any, Scored] = {}
    points = []
    with progress.task("Perturbing", sum(len(kind.magnitudes) for kind in kinds.values())) as advance:
        for name, kind in kinds.items():
            for magnitude in kind.magnitudes:
                variant, changes = _change(kind, magnitude, seed)
                if variant not in done:
                    done[variant] = trial.score(source, variant, **changes)
                    done[variant].refuse_shared(trial.training[0])
                points += [(d, name, float(magnitude), -scores.mean()) for d, scores in done[variant].scores.items()]
                advance(1)

    curves = pd.DataFrame(points, columns=["detector", "perturbation", "magnitude", "confidence"])
    curves = pd.concat([own for _, own in curves.groupby("detector", sort=False)], ignore_index=True)
    rows = []
    for (detector, name), curve in curves.groupby(["detector", "perturbation"], sort=False):
        value, sign = srcc(curve.magnitude, curve.confidence), kinds[name].expected_sign
        rows.append((detector, name, value, sign, verdict(sign * value)))
    table = pd.DataFrame(rows, columns=["detector", "perturbation", "srcc", "expected_sign", "verdict"])
    means = [
        (detector, signed_mean(own.srcc, own.expected_sign), int((~own.verdict.isin(["good", "strong"])).sum()))
        for detector, own in table.groupby("detector", sort=False)
    ]
    summary = pd.DataFrame(means, columns=["detector", "mean_signed_srcc", "weak_or_wrong"])
    sizes = len(trial.training[0].paths), min(len(scored.paths) for scored in done.values())
    return Consistency(
        summary.sort_values("mean_signed_srcc", ascending=False, kind="stable", ignore_index=True),
        list(dict.fromkeys(failure for part in (*trial.training, *done.values()) for failure in part.failures)),
        [
            "Fitted on {:,} images, and tested on {:,} at each magnitude.".format(*sizes),
            *left_out_notes(trial.left_out),
        ],
        table,
        curves,
    )


def _chosen(names: Sequence[str] | None) -> dict[str, Perturbation]:
    names = [names] if isinstance(names, str) else names or list(PERTURBATIONS)
    names = [name.strip().lower().replace("-", "_") for name in names]
    if unknown := [name for name in names if name not in PERTURBATIONS]:
        raise UsageError(f"the perturbations are {', '.join(PERTURBATIONS)}, not {unknown[0]!r}")
    return {name: PERTURBATIONS[name] for name in names}


def _change(kind: Perturbation, magnitude: float, seed: int) -> tuple[Any, dict[str, Any]]:
    """A key that equal changes share, and the keywords of `Panel.read` that make this one."""
    change = kind.change
    if magnitude == kind.neutral:
        # Past the cache, like the rest, so that a step too small to change a pixel ties with it exactly.
        return "unchanged", {"transform": lambda image, _: image}
    if change is None:
        return ("noise", magnitude), {"finish": lambda pixels, digest: add_noise(pixels, magnitude, (seed, digest))}
    return (change.__name__, magnitude), {"transform": lambda image, _: change(image, magnitude)}

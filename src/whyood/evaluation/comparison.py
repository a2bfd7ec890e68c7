"""Detectors compared on named sets of unusual images, from one pass over each set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whyood.ensemble.ensemble import Panel, Specs
from whyood.errors import UsageError
from whyood.evaluation.fitted_run import Contents, Scored, Trial
from whyood.evaluation.metrics import all_metrics, resampled_aurocs
from whyood.evaluation.outcome import Outcome, left_out_notes
from whyood.evaluation.resume import repeatable
from whyood.images import Images, open_source
from whyood.io.atomic import StrPath
from whyood.models.options import ModelOptions

NORMAL = "id"
GROUPS = ("near", "far")

Sets = Mapping[str, Images] | Images
Scores = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Outcome):
    """`summary` ranks the detectors by their mean AUROC over the sets."""

    metrics: pd.DataFrame
    """A row for each detector and set."""
    scores: pd.DataFrame
    """A row for each image: `set` ("id" for the normal ones), `path`, and `score_<detector>`."""
    embeddings: Mapping[str, np.ndarray]
    """Features of some images of each set."""
    accuracy: float | None = None
    """That of the head on the normal test images."""

    @classmethod
    def of(cls, sets: Mapping[str, Scores], groups: Mapping[str, str] | None = None, seed: int = 0) -> "Evaluation":
        """From scores that you have: {set: {detector: scores}}, with the normal images as the set "id"."""
        unusual = {name: scores for name, scores in sets.items() if name != NORMAL}
        if NORMAL not in sets or not unusual:
            raise UsageError(f"give the scores of normal images as the set {NORMAL!r}, and one or more other sets")
        members = np.array([(groups or {}).get(name, "") for name in unusual])
        rows, means = [], []
        for detector, normal in sets[NORMAL].items():
            sides = [scores[detector] for scores in unusual.values()]
            found, drawn = [all_metrics(normal, side) for side in sides], resampled_aurocs(normal, sides, seed=seed)
            for name, group, side, values, own in zip(unusual, members, sides, found, drawn, strict=True):
                sizes = {"id_images": len(normal), "ood_images": len(side)}
                rows.append({"detector": detector, "ood": name, "group": str(group), **_ranged(values, own), **sizes})
            table = pd.DataFrame(found)
            by_group = {f"auroc_{g}": table.auroc[members == g].mean() for g in GROUPS if g in members}
            means.append({"detector": detector, **_ranged(table.mean().to_dict(), drawn.mean(0)), **by_group})
        summary = pd.DataFrame(means).sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
        parts = [pd.DataFrame(dict(scores)).add_prefix("score_").assign(set=name) for name, scores in sets.items()]
        scores = pd.concat(parts, ignore_index=True)
        return cls(summary, [], [], pd.DataFrame(rows), scores.set_index("set").reset_index(), {})

    def report(self, path: StrPath) -> None:
        """Write one HTML file with the ranking, curves, histograms and a map of the embeddings."""
        from whyood.report.evaluation import write_report

        write_report(self, path)


def evaluate(
    train: Images,
    id: Images,
    ood: Sets = None,
    *,
    near: Sets = None,
    far: Sets = None,
    detectors: Specs = None,
    examples: Images = None,
    labels: Any = "auto",
    preprocessed: bool | None = None,
    drop_shared: bool = False,
    seed: int = 0,
    resume: StrPath | None = None,
    **options: Any,
) -> Evaluation:
    """Fit `detectors` on `train`, and measure how well they tell each unusual set from the normal images `id`.

    `ood`, `near` and `far` are each one set, or sets by name. `examples` are other unusual images, for detectors
    that learn from some. Splits that share an image are refused, unless `drop_shared` takes it out of the test
    sets. Finished sets are kept in the folder `resume`. `labels` (of `train`) and `preprocessed` are as in
    `Monitor.fit`, and `options` are those of `ModelOptions`.
    """
    panel = Panel(detectors, ModelOptions(**options), seed, keep_images=False)
    opened = partial(repeatable if resume else open_source, preprocessed=preprocessed)
    unusual, groups = _named({"": ood, "near": near, "far": far})
    sources = {name: opened(images) for name, images in {NORMAL: id, **unusual}.items()}
    trial = Trial(panel, opened(train, labels=labels), None if examples is None else opened(examples), resume)
    sets: dict[str, Scored] = {}
    notes = []
    for name, source in sources.items():
        scored = whole = trial.score(source)
        others: list[Contents] = [*trial.training, *([sets[NORMAL]] if sets else [])]
        for other in others:
            if not drop_shared:
                scored.refuse_shared(other, ", or leave them out of the test sets with --drop-shared")
            scored = scored.without(other)
        if dropped := len(whole.paths) - len(scored.paths):
            notes.append(f"Left out {dropped:,} of the images of {name}, which another split has too.")
        sets[name] = scored

    result = Evaluation.of({name: scored.scores for name, scored in sets.items()}, groups, seed)
    result.scores.insert(1, "path", [path for scored in sets.values() for path in scored.paths])
    for table in (result.metrics, result.summary):
        table["uses_ood"] = table.detector.isin(trial.supervised)
    correct = sets[NORMAL].correct
    return replace(
        result,
        failures=[failure for contents in (*trial.training, *sets.values()) for failure in contents.failures],
        notes=[
            f"Fitted on {len(trial.training[0].paths):,} images, and tested on "
            + ", ".join(f"{len(scored.paths):,} of {name}" for name, scored in sets.items())
            + ".",
            *([] if correct is None else [f"The classifier's accuracy on {NORMAL} is {correct.mean():.1%}."]),
            *(f"{name} learned from unusual examples." for name in trial.supervised),
            *notes,
            *left_out_notes(trial.left_out),
        ],
        embeddings={name: scored.embeddings for name, scored in sets.items() if scored.embeddings is not None},
        accuracy=None if correct is None else float(correct.mean()),
    )


def _ranged(values: dict[str, float], drawn: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
    return {"auroc": values["auroc"], "auroc_low": low, "auroc_high": high} | values


def _named(by_group: Mapping[str, Sets]) -> tuple[dict[str, Images], dict[str, str]]:
    """Each set by name, and its group. A set that is itself called near or far is in that group."""
    sources, groups = {}, {}
    for group, sets in by_group.items():
        if sets is not None and not isinstance(sets, Mapping):
            sets = {default_names([sets])[0] if isinstance(sets, str | os.PathLike) else group or "ood": sets}
        for name, images in (sets or {}).items():
            if name in sources or name == NORMAL:
                raise UsageError(f"two sets are called {name!r}: give one another name, as in NAME=SRC")
            sources[name] = images
            groups[name] = group or (name.lower() if name.lower() in GROUPS else "")
    if not sources:
        raise UsageError("give one or more sets of unusual images, with --ood, --near or --far")
    return sources, groups


def default_names(paths: Sequence[StrPath]) -> list[str]:
    """Each path's last part without its suffix, or as many parts as tell the paths apart."""
    parts = list(map(_parts, paths))
    for count in range(1, max(map(len, parts), default=1) + 1):
        names = ["/".join(own[-count:]) for own in parts]
        if len({*names, NORMAL}) > len(names):
            return names
    return [str(path) for path in paths]


def _parts(name: StrPath) -> tuple[str, ...]:
    path = Path(os.path.normpath(Path(name).absolute()))
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a vocabulary given as a long list of words)
    return *path.parent.parts, path.name if is_folder else path.stem

"""Detectors compared on named sets of unusual images, from one pass over each set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from whyood.ensemble.detector_set import Detectors, parse_detectors
from whyood.ensemble.pipeline import open_pipeline
from whyood.errors import UsageError
from whyood.evaluation.fitted_run import FittedRun, ScoredSet, SetContents
from whyood.evaluation.metrics import compute_all_metrics, resample_aurocs
from whyood.evaluation.outcome import Outcome, describe_left_out
from whyood.evaluation.resume import open_repeatable
from whyood.evaluation.selective import measure_selection
from whyood.images import Images, open_source
from whyood.images.preview import Preview
from whyood.images.sources import Column
from whyood.io.atomic import StrPath
from whyood.models.options import Model, ModelOptions, NameList, Preprocessing
from whyood.specs import suggest_keywords

NORMAL = "id"
GROUPS = ("near", "far")

Sets = Mapping[str, Images] | Images
Scores = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Outcome):
    """The result of `evaluate`. Printing it gives the ranking.

    Attributes:
        summary: The detectors, ranked by their mean AUROC over the sets.
        failures: The path of each image that couldn't be read, and why.
        notes: What a reader of the figures should know.
        metrics: A row for each detector and set.
        scores: A row for each image: `set` ("id" for the normal ones), `path`, and `score_<detector>`.
        embeddings: Features of some images of each set.
        accuracy: That of the head on the normal test images.
        costs: A row for each detector: what it `needs`, its `fit_seconds`, and its `ms_per_image` beyond the model's
            one pass.
        kept: Where the normal images have labels, a row for each detector and set, with the fields of `Accuracy` at
            the threshold that keeps 95% of the normal images, and the area under the risk-coverage curve as `aurc`.
            An unusual set is judged together with the normal one, and its images count as wrong.
        risk_coverage: Those curves, and that of softmax confidence: the `risk` at each `coverage`.
    """

    metrics: pd.DataFrame
    scores: pd.DataFrame
    embeddings: Mapping[str, np.ndarray]
    accuracy: float | None = None
    costs: pd.DataFrame | None = None
    kept: pd.DataFrame | None = None
    risk_coverage: pd.DataFrame | None = None

    @classmethod
    def of(cls, sets: Mapping[str, Scores], groups: Mapping[str, str] | None = None, seed: int = 0) -> Evaluation:
        """Evaluate scores that you already have.

        Args:
            sets: {set: {detector: scores}}, with the normal images as the set "id".
            groups: "near" or "far" for some of the sets.
            seed: Seeds the bootstrap intervals.

        Returns:
            The evaluation.

        Raises:
            UsageError: There is no set "id", or no other.
        """
        unusual = {name: scores for name, scores in sets.items() if name != NORMAL}
        if NORMAL not in sets or not unusual:
            raise UsageError(f"give the scores of normal images as the set {NORMAL!r}, and one or more other sets")
        members = np.array([(groups or {}).get(name, "") for name in unusual])
        rows, means = [], []
        for detector, normal in sets[NORMAL].items():
            sides = [scores[detector] for scores in unusual.values()]
            found = [compute_all_metrics(normal, side) for side in sides]
            drawn = resample_aurocs(normal, sides, seed=seed)
            for name, group, side, values, resampled in zip(unusual, members, sides, found, drawn, strict=True):
                sizes = {"id_images": len(normal), "ood_images": len(side)}
                rows.append(
                    {
                        "detector": detector,
                        "ood": name,
                        "group": str(group),
                        **_add_interval(values, resampled),
                        **sizes,
                    }
                )
            table = pd.DataFrame(found)
            by_group = {f"auroc_{g}": table.auroc[members == g].mean() for g in GROUPS if g in members}
            means.append({"detector": detector, **_add_interval(table.mean().to_dict(), drawn.mean(0)), **by_group})
        summary = pd.DataFrame(means).sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
        parts = [pd.DataFrame(dict(scores)).add_prefix("score_").assign(set=name) for name, scores in sets.items()]
        scores = pd.concat(parts, ignore_index=True)
        return cls(summary, [], [], pd.DataFrame(rows), scores.set_index("set").reset_index(), {})

    def report(self, path: StrPath) -> None:
        """Write one HTML file with the ranking, curves, histograms and a map of the embeddings.

        Args:
            path: The file to write.

        Raises:
            WhyoodError: The file can't be written.
        """
        from whyood.report.evaluation import write_report

        write_report(self, path)


@suggest_keywords
def evaluate(
    train: Images,
    id: Images,
    ood: Sets | None = None,
    *,
    near: Sets | None = None,
    far: Sets | None = None,
    detectors: Detectors | None = None,
    examples: Images | None = None,
    labels: Column | None = "auto",
    preprocessed: bool | None = None,
    drop_shared: bool = False,
    seed: int = 0,
    resume: StrPath | None = None,
    model: Model | None = None,
    weights: StrPath | None = None,
    preprocess: Preprocessing | None = None,
    classes: NameList | None = None,
    probe: bool = False,
    head_layer: str | None = None,
    map_layer: str | None = None,
    object_model: str | None = None,
    vocabulary: NameList | None = None,
    detections: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    ray: str | None = None,
) -> Evaluation:
    """Fit detectors on normal images, and measure how well they tell unusual sets from other normal images.

    Args:
        train: The normal images to fit on, in any form that `Monitor.fit` takes.
        id: Other normal images, to test on.
        ood: One set of unusual images, or several by name.
        near: As `ood`, for sets that are averaged as the group "near".
        far: As `ood`, for the group "far".
        detectors: The methods to compare: each a name with any settings, such as "knn:k=10", "all" or a `Detector`.
        examples: Other unusual images, for the detectors that learn from some.
        labels: The classes of `train`: "auto" for subfolders or a column, "none", or one value for each image.
        preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they are
            refused.
        drop_shared: Whether to leave out the test images that another split has too. Otherwise they are refused.
        seed: Seeds every split and random choice.
        resume: A folder in which finished steps are kept, so that the same call goes on where it stopped.
        model: The image model: a hub id, a folder, a timm or torchvision architecture, "module:factory" or an
            `nn.Module`, which is copied. By default, DINOv2-small.
        weights: A file of your own weights for the model: safetensors, a state dict or a training checkpoint.
        preprocess: How an image becomes the model's input: "imagenet", settings such as "size=32,mean=0.5,std=0.5", a
            `Preprocess` or a torchvision `Compose`. By default, the model's own.
        classes: The names of the model's outputs, in order, or a file of them.
        probe: Whether to fit a new head to the labels, even where the model has one.
        head_layer: The name of the model's last linear layer. By default it is found.
        map_layer: The name of the layer that gives the last feature map. By default it is found.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.
        ray: The HOST:PORT of a Ray cluster to run the models on, or "auto" for that of this machine.

    Returns:
        The ranking of the detectors, with every metric and score.

    Raises:
        UsageError: No unusual set is given, two share a name, or an option is wrong.
        UnsuitedError: A detector can't work with this model or these images.
        WhyoodError: Two splits share an image, or the model or a set can't be read.

    Example:
        >>> result = evaluate("train", "test", {"birds": "photos/birds"}, detectors=["auto", "knn"])
        >>> result.summary
    """
    options = ModelOptions.from_arguments(locals())
    chosen = parse_detectors(detectors, None, options)
    opened = partial(open_repeatable if resume else open_source, preprocessed=preprocessed)
    unusual, groups = _name_sets({"": ood, "near": near, "far": far})
    sources = {name: opened(images) for name, images in {NORMAL: id, **unusual}.items()}
    normal, unusual_examples = opened(train, labels=labels), None if examples is None else opened(examples)
    preview = Preview.of(normal)
    run = FittedRun(open_pipeline(chosen, options, preview), preview.source, unusual_examples, seed, resume)
    sets: dict[str, ScoredSet] = {}
    notes = []
    for name, source in sources.items():
        scored = whole = run.score(source)
        others: list[SetContents] = [*run.training, *([sets[NORMAL]] if sets else [])]
        for other in others:
            if not drop_shared:
                scored.refuse_shared(other, ", or leave them out of the test sets with --drop-shared")
            scored = scored.drop_shared(other)
        if dropped := len(whole.paths) - len(scored.paths):
            notes.append(f"Left out {dropped:,} of the images of {name}, which another split has too.")
        sets[name] = scored

    result = Evaluation.of({name: scored.scores for name, scored in sets.items()}, groups, seed)
    result.scores.insert(1, "path", [path for scored in sets.values() for path in scored.paths])
    for table in (result.metrics, result.summary):
        table["uses_ood"] = table.detector.isin(run.supervised)
    correct, costs = sets[NORMAL].correct, pd.DataFrame.from_dict(run.costs, "index").rename_axis("detector")
    costs["ms_per_image"] = 1000 * pd.Series(sets[NORMAL].seconds)
    if correct is not None:
        confidences = np.concatenate([np.asarray(scored.confidences) for scored in sets.values()])
        right = np.pad(correct, (0, len(confidences) - len(correct)))
        marked = result.scores.assign(correct=right, confidence=confidences)
        kept, curves = measure_selection(marked, NORMAL)
        result = replace(result, kept=kept, risk_coverage=curves)
        notes += _describe_kept(kept, result.summary.detector[0])
    return replace(
        result,
        failures=[failure for contents in (*run.training, *sets.values()) for failure in contents.failures],
        notes=[
            f"Fitted on {len(run.training[0].paths):,} images, and tested on "
            + ", ".join(f"{len(scored.paths):,} of {name}" for name, scored in sets.items())
            + ".",
            *([] if correct is None else [f"The classifier's accuracy on {NORMAL} is {correct.mean():.1%}."]),
            *(f"{name} learned from unusual examples." for name in run.supervised),
            *notes,
            *describe_left_out(run.left_out),
        ],
        embeddings={name: scored.embeddings for name, scored in sets.items() if scored.embeddings is not None},
        accuracy=None if correct is None else float(correct.mean()),
        costs=costs.reset_index(),
    )


def _describe_kept(kept: pd.DataFrame, detector: str) -> list[str]:
    return [
        f"With {detector}, on {NORMAL}{'' if row.set == NORMAL else f' and {row.set}'}: {row.of_all:.1%} of all are "
        f"right, and {row.of_kept:.1%} of the {row.coverage:.1%} kept; by softmax confidence, {row.by_softmax:.1%}."
        for row in kept[kept.detector == detector].itertuples()
    ]


def _add_interval(values: dict[str, float], drawn: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(drawn, [0.025, 0.975]).tolist()
    return {"auroc": values["auroc"], "auroc_low": low, "auroc_high": high} | values


def _name_sets(by_group: Mapping[str, Sets | None]) -> tuple[dict[str, Images], dict[str, str]]:
    """Each set by name, and its group. A set that is itself called near or far is in that group."""
    sources, groups = {}, {}
    for group, sets in by_group.items():
        if sets is not None and not isinstance(sets, Mapping):
            sets = {make_default_names([sets])[0] if isinstance(sets, str | os.PathLike) else group or "ood": sets}
        for name, images in (sets or {}).items():
            if name in sources or name == NORMAL:
                raise UsageError(f"two sets are called {name!r}: give one another name, as in NAME=SRC")
            sources[name] = images
            groups[name] = group or (name.lower() if name.lower() in GROUPS else "")
    if not sources:
        raise UsageError("give one or more sets of unusual images, with --ood, --near or --far")
    return sources, groups


def make_default_names(paths: Sequence[StrPath]) -> list[str]:
    """Each path's last part without its suffix, or as many parts as tell the paths apart."""
    parts = list(map(_split_path, paths))
    for count in range(1, max(map(len, parts), default=1) + 1):
        names = ["/".join(path[-count:]) for path in parts]
        if len({*names, NORMAL}) > len(names):
            return names
    return [str(path) for path in paths]


def _split_path(name: StrPath) -> tuple[str, ...]:
    path = Path(os.path.normpath(Path(name).absolute()))
    return *path.parent.parts, path.name if path.is_dir() else path.stem

"""The CODE paper's benchmark: does a detector's confidence fall as normal images are degraded step by step?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from whyood import progress
from whyood.ensemble.detector_set import Detectors, parse_detectors
from whyood.ensemble.pipeline import open_pipeline
from whyood.errors import UsageError
from whyood.evaluation.fitted_run import FittedRun, ScoredSet
from whyood.evaluation.outcome import Outcome, describe_left_out
from whyood.evaluation.perturbations import PERTURBATIONS, Perturbation, add_noise, grade_correlation, signed_mean, srcc
from whyood.evaluation.resume import open_repeatable
from whyood.evaluation.subsets import select_evenly
from whyood.extraction.inputs import Change
from whyood.images import Images
from whyood.images.preview import Preview
from whyood.images.sources import Column
from whyood.io.atomic import StrPath
from whyood.models.options import Model, ModelOptions, NameList, Preprocessing
from whyood.specs import suggest_keywords


@dataclass(frozen=True, eq=False, repr=False)
class Consistency(Outcome):
    """The result of `perturb`. Its `summary` ranks the detectors by their mean of expected sign × SRCC."""

    srcc: pd.DataFrame
    """A row for each detector and perturbation."""
    curves: pd.DataFrame
    """The mean `confidence`, which is the negated score, at each `magnitude`."""

    def report(self, path: StrPath) -> None:
        """Write one HTML file with the table and the curves.

        Args:
            path: The file to write.

        Raises:
            WhyoodError: The file can't be written.
        """
        from whyood.report.evaluation_perturbed import write_report

        write_report(self, path)


@suggest_keywords
def perturb(
    train: Images,
    id: Images,
    *,
    detectors: Detectors | None = None,
    perturbations: Sequence[str] | None = None,
    most: int | None = None,
    labels: Column | None = "auto",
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
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
    ray: str | None = None,
) -> Consistency:
    """Measure whether each detector's confidence falls as normal images are degraded, step by step.

    Args:
        train: The normal images to fit on, in any form that `Monitor.fit` takes.
        id: Other normal images, to degrade.
        detectors: The methods to compare: each a name with any settings, such as "knn:k=10", "all" or a `Detector`.
        perturbations: Some of "noise", "blur", "brightness", "rotation_forth" and "rotation_back". By default, all.
        most: The most images of `id` to use.
        labels: The classes of `train`: "auto" for subfolders or a column, "none", or one value for each image.
        seed: Seeds every split and random choice.
        resume: A folder in which finished steps are kept, so that the same call goes on where it stopped.
        model: The image model: a hub id, a folder, a timm or torchvision architecture, "module:factory" or an
            `nn.Module`, which is copied. By default, DINOv2-small.
        weights: A file of your part weights for the model: safetensors, a state dict or a training checkpoint.
        preprocess: How an image becomes the model's input: "imagenet", settings such as "size=32,mean=0.5,std=0.5", a
            `Preprocess` or a torchvision `Compose`. By default, the model's part.
        classes: The names of the model's outputs, in order, or a file of them.
        probe: Whether to fit a new head to the labels, even where the model has one.
        head_layer: The name of the model's last linear layer. By default it is found.
        map_layer: The name of the layer that gives the last feature map. By default it is found.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.
        ray: The HOST:PORT of a Ray cluster to run the models on, or "auto" for that of this machine.

    Returns:
        Each detector's rank correlation with each perturbation, and the curves behind it.

    Raises:
        UsageError: A perturbation is unknown, or an option is wrong.
        UnsuitedError: A detector can't work with this model or these images.
        WhyoodError: The two sets share an image, or the model or a set can't be read.

    Example:
        >>> perturb("train", "test", detectors=["code", "knn"], most=200).summary
    """
    options = ModelOptions.from_arguments(locals())
    kinds, chosen = _choose_perturbations(perturbations), parse_detectors(detectors, None, options)
    source = select_evenly(open_repeatable(id), most)
    normal = Preview.of(open_repeatable(train, labels=labels))
    run = FittedRun(open_pipeline(chosen, options, normal), normal.source, None, seed, resume)
    done: dict[Any, ScoredSet] = {}
    points = []
    with progress.task("Perturbing", sum(len(kind.magnitudes) for kind in kinds.values())) as advance:
        for name, kind in kinds.items():
            for magnitude in kind.magnitudes:
                key, change = _make_change(kind, magnitude, seed)
                if key not in done:
                    done[key] = run.score(source, change, key)
                    done[key].refuse_shared(run.training[0])
                points += [(d, name, float(magnitude), -scores.mean()) for d, scores in done[key].scores.items()]
                advance(1)

    curves = pd.DataFrame(points, columns=["detector", "perturbation", "magnitude", "confidence"])
    curves = pd.concat([part for _, part in curves.groupby("detector", sort=False)], ignore_index=True)
    rows = []
    for (detector, name), curve in curves.groupby(["detector", "perturbation"], sort=False):
        value, sign = srcc(curve.magnitude, curve.confidence), kinds[name].expected_sign
        rows.append((detector, name, value, sign, grade_correlation(sign * value)))
    table = pd.DataFrame(rows, columns=["detector", "perturbation", "srcc", "expected_sign", "verdict"])
    means = [
        (detector, signed_mean(part.srcc, part.expected_sign), int((~part.verdict.isin(["good", "strong"])).sum()))
        for detector, part in table.groupby("detector", sort=False)
    ]
    summary = pd.DataFrame(means, columns=["detector", "mean_signed_srcc", "weak_or_wrong"])
    sizes = len(run.training[0].paths), min(len(scored.paths) for scored in done.values())
    return Consistency(
        summary.sort_values("mean_signed_srcc", ascending=False, kind="stable", ignore_index=True),
        list(dict.fromkeys(failure for part in (*run.training, *done.values()) for failure in part.failures)),
        [
            "Fitted on {:,} images, and tested on {:,} at each magnitude.".format(*sizes),
            *describe_left_out(run.left_out),
        ],
        table,
        curves,
    )


def _choose_perturbations(names: Sequence[str] | None) -> dict[str, Perturbation]:
    names = [names] if isinstance(names, str) else names or list(PERTURBATIONS)
    names = [name.strip().lower().replace("-", "_") for name in names]
    if unknown := [name for name in names if name not in PERTURBATIONS]:
        raise UsageError(f"the perturbations are {', '.join(PERTURBATIONS)}, not {unknown[0]!r}")
    return {name: PERTURBATIONS[name] for name in names}


def _make_change(kind: Perturbation, magnitude: float, seed: int) -> tuple[object, Change]:
    """Return a key that equal changes share, and the change that a perturbation makes at one magnitude."""
    change = kind.change
    if magnitude == kind.neutral:
        # Past the cache, like the rest, so that a step too small to change a pixel ties with it exactly.
        return "unchanged", Change()
    if change is None:
        return ("noise", magnitude), Change(
            of_pixels=lambda pixels, digest: add_noise(pixels, magnitude, (seed, digest))
        )
    return (change.__name__, magnitude), Change(of_image=lambda image, _: change(image, magnitude))

"""Open-set recognition as in OpenOOD: a classifier learns some classes, and the others are the unusual images."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whyood import progress
from whyood.ensemble.detector_set import Detectors
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.comparison import evaluate
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.lists import CLASSIC, LISTS, find_data_folder, read_list
from whyood.evaluation.protocols.openood import add_classifier, check_detectors
from whyood.evaluation.resume import open_repeatable
from whyood.evaluation.subsets import select_classes, select_evenly
from whyood.evaluation.training import Recipe, sort_classes
from whyood.images import Images, Source
from whyood.io.atomic import StrPath, expand_home
from whyood.models.options import Model, ModelOptions, NameList, Preprocessing
from whyood.specs import suggest_keywords


@dataclass(frozen=True)
class Split:
    """An open-set benchmark: its data set, its numbers of closed and open classes, and OpenOOD's name for it."""

    reference: str
    closed: int
    open: int
    short_name: str


SPLITS = {
    "M-6": Split("mnist", 6, 4, "mnist6"),
    "C-6": Split("cifar10", 6, 4, "cifar6"),
    "C-50": Split("cifar100", 50, 50, "cifar50"),
    "T-20": Split("tin", 20, 180, "tin20"),
}

SplitSources = tuple[Source, Source, Source]
"""The closed classes' training images, their test images, and the open classes' test images."""


@suggest_keywords
def open_set(
    data: Images,
    splits: str | Sequence[str] | None = None,
    *,
    test: Images | None = None,
    seeds: int = 5,
    detectors: Detectors | None = None,
    per_class: int | None = None,
    most: int | None = None,
    recipe: Recipe | None = None,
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
) -> Benchmark:
    """Run open-set recognition: a classifier learns some classes, and the others are the unusual images.

    Each seed's classifier is trained here, or has `weights` with `{seed}` in the file's name.

    Args:
        data: OpenOOD's folder, whose lists fix the closed classes; or with `test`, labelled training images.
        splits: Some of "M-6", "C-6", "C-50" and "T-20". By default, all.
        test: Labelled test images. Each seed then draws the closed classes.
        seeds: The seeds from 1 to this are run, and averaged.
        detectors: The methods to compare. By default, the fourteen of the CODE paper.
        per_class: The most training images to use of each class.
        most: The most images to use of each test set.
        recipe: The epochs and width of a classifier that is trained here. By default, OpenOOD's.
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
        Each detector's mean AUROC on each split, and a row for each run.

    Raises:
        UsageError: A split is unknown, or one file of weights is given for several classifiers.
        WhyoodError: A list is missing, or there are too few classes for the split.
    """
    options = ModelOptions.from_arguments(locals())
    names, detectors = _choose_splits(splits), check_detectors(detectors, options)
    if seeds < 1:
        raise UsageError("seeds must be at least 1")
    if len(names) > 1 and (test is not None or weights):
        raise UsageError(f"with --test or --weights, choose one --split of {', '.join(SPLITS)}")
    if weights and seeds > 1 and "{seed}" not in str(weights):
        raise UsageError("each seed has its own classifier: put {seed} in the name of the weights")
    labelled = None if test is None else (open_repeatable(data), open_repeatable(test))
    runs = {
        (name, seed): _draw_split(*labelled, name, seed, per_class)
        if labelled
        else _read_listed_split(data, name, seed, per_class)
        for name in names
        for seed in range(1, seeds + 1)
    }
    tables, failures, notes = [], [], []
    with progress.task("Open-set splits", len(runs)) as advance:
        for (name, seed), (train, closed, unknown) in runs.items():
            seeded = replace(options, weights=weights and str(weights).replace("{seed}", str(seed)))
            result = evaluate(
                train,
                select_evenly(closed, most),
                {name: select_evenly(unknown, most)},
                detectors=detectors,
                drop_shared=True,
                seed=seed,
                resume=resume,
                **vars(
                    add_classifier(seeded, SPLITS[name].reference, SPLITS[name].closed, train, recipe, seed, resume)
                ),
            )
            table = result.metrics.drop(columns="group").rename(columns={"ood": "split"})
            table.insert(2, "seed", seed)
            tables.append(table.assign(train_images=train.total, accuracy=result.accuracy))
            failures += result.failures
            notes += [f"{name}, seed {seed}: {note}" for note in result.notes if note.startswith("Left out")]
            advance(1)
    metrics = pd.concat(tables, ignore_index=True)
    summary = metrics.pivot_table("auroc", "detector", "split", sort=False).rename_axis(columns=None)
    summary = summary.assign(mean=summary.mean(axis=1, skipna=False)).sort_values(
        "mean", ascending=False, kind="stable"
    )
    return Benchmark(summary.reset_index(), list(dict.fromkeys(failures)), notes, metrics)


def _choose_splits(splits: str | Sequence[str] | None) -> list[str]:
    known = {name.replace("-", ""): name for name in SPLITS}
    typed = [
        re.sub(r"[\s_-]", "", name).upper() for name in ([splits] if isinstance(splits, str) else splits or SPLITS)
    ]
    if unknown := [name for name in typed if name not in known]:
        raise UsageError(f"the open-set splits are {', '.join(SPLITS)}, not {unknown[0]}")
    return list(dict.fromkeys(known[name] for name in typed))


def _read_listed_split(root: Images, name: str, seed: int, per_class: int | None) -> SplitSources:
    if not isinstance(root, str | os.PathLike):
        raise UsageError("without test images, data must be the path of OpenOOD's folder")
    data, split = find_data_folder(expand_home(root)), SPLITS[name]
    folder = data / LISTS / f"osr_{split.short_name}"

    def read(part: str, count: int, side: str) -> Source:
        # OpenOOD's releases name the same list in two ways.
        stems = (f"{split.reference}_{count}", split.short_name)
        files = [folder / part / f"{part}_{stem}{side}_seed{seed}.txt" for stem in stems]
        file = next((file for file in files if file.is_file()), files[0])
        return read_list(file, data / CLASSIC, None if side == "_ood" else split.closed)

    train = select_classes(read("train", split.closed, ""), [str(number) for number in range(split.closed)], per_class)
    return train, read("test", split.closed, "_id"), read("test", split.open, "_ood")


def _draw_split(train: Source, test: Source, name: str, seed: int, per_class: int | None) -> SplitSources:
    classes, count = sort_classes({sample.label for sample in train}, train.name), SPLITS[name].closed
    if len(classes) <= count:
        raise WhyoodError(f"expected more than {count} classes for {name} in {train.name}; it has {len(classes)}")
    closed = [classes[number] for number in np.random.default_rng(seed).permutation(len(classes))[:count]]
    others = {sample.label for sample in test if sample.label is not None} - set(closed)
    unknown = select_classes(test, sorted(others or set(classes) - set(closed)))
    return select_classes(train, closed, per_class), select_classes(test, closed), unknown

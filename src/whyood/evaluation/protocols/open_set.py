"""Open-set recognition as in OpenOOD: a classifier learns some classes, and the others are the unusual images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whyood import progress
from whyood.ensemble.ensemble import Specs
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.comparison import evaluate
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.lists import CLASSIC, LISTS, data_folder, read_list
from whyood.evaluation.protocols.openood import checked, with_classifier
from whyood.evaluation.resume import repeatable
from whyood.evaluation.subsets import of_classes, thinned
from whyood.evaluation.training import Recipe, class_order
from whyood.images import Images, Source
from whyood.io.atomic import StrPath


@dataclass(frozen=True)
class Split:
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

Sides = tuple[Source, Source, Source]
"""The closed classes' training images, their test images, and the open classes' test images."""


def open_set(
    data: Images,
    splits: str | Sequence[str] | None = None,
    *,
    test: Images = None,
    seeds: int = 5,
    detectors: Specs = None,
    per_class: int | None = None,
    most: int | None = None,
    recipe: Recipe | None = None,
    resume: StrPath | None = None,
    **options: Any,
) -> Benchmark:
    """Run M-6, C-6, C-50 or T-20 for each seed from 1 to `seeds`, and take the mean.

    `data` is OpenOOD's folder, whose lists fix the closed classes. With `test`, both are labelled images, and
    each seed draws the classes. Each seed's classifier is trained by `recipe`, or has `weights=` with `{seed}`
    in the name. `per_class` limits the training images, and `most` each test set.
    """
    names, detectors = _chosen(splits), checked(detectors, options)
    weights = options.get("weights")
    if seeds < 1:
        raise UsageError("seeds must be at least 1")
    if len(names) > 1 and (test is not None or weights):
        raise UsageError(f"with --test or --weights, choose one --split of {', '.join(SPLITS)}")
    if weights and seeds > 1 and "{seed}" not in str(weights):
        raise UsageError("each seed has its own classifier: put {seed} in the name of the weights")
    labelled = None if test is None else (repeatable(data), repeatable(test))
    runs = {
        (name, seed): _drawn(*labelled, name, seed, per_class) if labelled else _listed(data, name, seed, per_class)
        for name in names
        for seed in range(1, seeds + 1)
    }
    tables, failures, notes = [], [], []
    with progress.task("Open-set splits", len(runs)) as advance:
        for (name, seed), (train, closed, unknown) in runs.items():
            own = options | {"weights": weights and str(weights).replace("{seed}", str(seed))}
            result = evaluate(
                train,
                thinned(closed, most),
                {name: thinned(unknown, most)},
                detectors=detectors,
                drop_shared=True,
                seed=seed,
                resume=resume,
                **with_classifier(own, SPLITS[name].reference, SPLITS[name].closed, train, recipe, seed, resume),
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


def _chosen(splits: str | Sequence[str] | None) -> list[str]:
    known = {name.replace("-", ""): name for name in SPLITS}
    typed = [
        re.sub(r"[\s_-]", "", name).upper() for name in ([splits] if isinstance(splits, str) else splits or SPLITS)
    ]
    if unknown := [name for name in typed if name not in known]:
        raise UsageError(f"the open-set splits are {', '.join(SPLITS)}, not {unknown[0]}")
    return list(dict.fromkeys(known[name] for name in typed))


def _listed(root: StrPath, name: str, seed: int, per_class: int | None) -> Sides:
    data, split = data_folder(Path(root)), SPLITS[name]
    folder = data / LISTS / f"osr_{split.short_name}"

    def read(part: str, count: int, side: str) -> Source:
        # OpenOOD's releases name the same list in two ways.
        stems = (f"{split.reference}_{count}", split.short_name)
        files = [folder / part / f"{part}_{stem}{side}_seed{seed}.txt" for stem in stems]
        file = next((file for file in files if file.is_file()), files[0])
        return read_list(file, data / CLASSIC, None if side == "_ood" else split.closed)

    train = of_classes(read("train", split.closed, ""), [str(number) for number in range(split.closed)], per_class)
    return train, read("test", split.closed, "_id"), read("test", split.open, "_ood")


def _drawn(train: Source, test: Source, name: str, seed: int, per_class: int | None) -> Sides:
    classes, count = class_order({sample.label for sample in train}, train.name), SPLITS[name].closed
    if len(classes) <= count:
        raise WhyoodError(f"expected more than {count} classes for {name} in {train.name}; it has {len(classes)}")
    closed = [classes[number] for number in np.random.default_rng(seed).permutation(len(classes))[:count]]
    others = {sample.label for sample in test if sample.label is not None} - set(closed)
    unknown = of_classes(test, sorted(others or set(classes) - set(closed)))
    return of_classes(train, closed, per_class), of_classes(test, closed), unknown

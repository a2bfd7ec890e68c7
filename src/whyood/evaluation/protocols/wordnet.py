"""The ImageNet task of the Visual Concept Networks paper (Table 5): which broad group is an image from?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from whyood import progress
from whyood.detectors.vcn import SCORERS, Embedding
from whyood.errors import UsageError, WhyoodError, some
from whyood.evaluation.metrics import one_vs_rest
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.concepts import Finders, Sides, checked_grid
from whyood.evaluation.protocols.hierarchy import Hierarchy
from whyood.evaluation.resume import Steps, repeatable
from whyood.evaluation.subsets import of_classes
from whyood.images import Images, Source, open_source
from whyood.io.atomic import StrPath

#: Animal, artifact, natural object, geological formation and food. The paper doesn't list its groups.
ANCESTORS = ("n00015388", "n00021939", "n00019128", "n09287968", "n00021265")


def wordnet(
    images: Images,
    hierarchy: StrPath,
    ancestors: Sequence[str] = ANCESTORS,
    *,
    class_column: str | None = None,
    embedders: Sequence[str] = ("graph2vec", "size", "relations"),
    scorers: Sequence[str] = ("forest", "boosting"),
    weighted: bool = False,
    threshold: float | None = None,
    per_class: int | None = None,
    held_out: float = 0.2,
    seed: int = 0,
    resume: StrPath | None = None,
    **options: Any,
) -> Benchmark:
    """Put each class under its nearest listed ancestor, and tell the groups apart by their concept graphs.

    Images are labelled by WordNet id or name, or have one in `class_column`. A share of each group is `held_out`.
    A box makes a node from the score `threshold`, by default the object model's own.
    `options` are those of `ModelOptions` that concern the object model.
    """
    embedders, scorers = checked_grid(embedders, scorers, held_out)
    if unsupervised := [name for name in scorers if not SCORERS[name].supervised]:
        raise UsageError(f"{unsupervised[0]} can't tell groups apart: use forest, boosting or logistic")
    if isinstance(ancestors, str) or len(ancestors) < 2:
        raise UsageError("give two or more ancestors")
    source = _labelled(images, class_column)
    labels = sorted({sample.label for sample in source if sample.label is not None})
    if not labels:
        raise WhyoodError(f"expected images labelled by class in {source.name}, as in a folder for each WordNet id")
    groups = Hierarchy(hierarchy).group(labels, ancestors)
    if empty := [ancestor for ancestor in ancestors if ancestor not in groups.values()]:
        raise WhyoodError(f"expected classes under {some(empty)} in {source.name}; it has {some(labels)}")
    members = {ancestor: [label for label in groups if groups[label] == ancestor] for ancestor in ancestors}
    sources = [replace(of_classes(source, own, per_class), name=f"the group {name}") for name, own in members.items()]
    finders = Finders(options, None, weighted=weighted, threshold=threshold)
    steps = Steps(resume, finders.identity(finders.names[0]), sources, scorers, held_out, seed)
    sides = cache(lambda: [finders.sides(own, None, held_out, seed)[finders.names[0]] for own in sources])

    cells = []
    with progress.task("Embedders", len(embedders)) as advance:
        for embedder in embedders:
            cells.append(steps.given(embedder).once("wordnet", partial(_cell, sides, embedder, scorers, seed)))
            advance(1)
    table = pd.DataFrame([row for cell in cells for row in cell["rows"]])
    sizes = [f"{name} ({own.total:,} images)" for name, own in zip(members, sources, strict=True)]
    notes = [f"The groups are {', '.join(sizes)}."]
    if others := [label for label in labels if label not in groups]:
        notes.append(f"Left out the classes under no ancestor: {some(others)}.")
    tested = table[table.split == "test"].drop(columns="split")
    summary = tested.sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
    return Benchmark(summary, cells[0]["failures"], notes, table)


def _cell(sides: Any, embedder: str, scorers: list[str], seed: int) -> dict[str, Any]:
    groups: list[Sides] = sides()
    graphs = {"train": [group.train for group in groups], "test": [group.test for group in groups]}
    labels = {split: np.repeat(range(len(groups)), [len(own) for own in parts]) for split, parts in graphs.items()}
    embedding, train = Embedding.fit(embedder, [graph for own in graphs["train"] for graph in own], seed)
    embedded = {"train": train, "test": embedding([graph for own in graphs["test"] for graph in own])}
    rows = []
    for name in scorers:
        scorer: Any = SCORERS[name](seed).fit(train, labels["train"])
        for split, own in embedded.items():
            found = one_vs_rest(labels[split], scorer.probabilities(own))
            rows.append({"embedder": embedder, "scorer": name, "split": split, **found, "images": len(own)})
    return {"rows": rows, "failures": [failure for group in groups for failure in group.failures]}


def _labelled(images: Images, column: str | None) -> Source:
    if column is None:
        return repeatable(images)
    source = open_source(images, groups=column)
    return replace(source, samples=lambda: (replace(sample, label=sample.group, group=None) for sample in source))

"""The ImageNet task of the Visual Concept Networks paper (Table 5): which broad group is an image from?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from whyood import progress
from whyood.detectors.vcn import SCORERS, Embedding
from whyood.errors import UsageError, WhyoodError, join_first
from whyood.evaluation.metrics import one_vs_rest
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.concepts import Finders, GraphSplit, check_grid
from whyood.evaluation.protocols.hierarchy import Hierarchy
from whyood.evaluation.resume import Checkpoints, open_repeatable
from whyood.evaluation.subsets import select_classes
from whyood.images import Images, Source, open_source
from whyood.io.atomic import StrPath
from whyood.models.options import ModelOptions, NameList
from whyood.specs import suggest_keywords

#: Animal, artifact, natural object, geological formation and food. The paper doesn't list its groups.
ANCESTORS = ("n00015388", "n00021939", "n00019128", "n09287968", "n00021265")


@suggest_keywords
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
    object_model: str | None = None,
    vocabulary: NameList | None = None,
    detections: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
) -> Benchmark:
    """Put each class under its nearest listed ancestor, and tell those groups apart by their concept graphs.

    Args:
        images: Images labelled by WordNet id or name.
        hierarchy: wordnet.is_a.txt, or a table of wnid and path_wnids.
        ancestors: The groups, as WordNet ids or names. By default, five broad ones.
        class_column: The column that holds the ids, where the labels don't.
        embedders: Names from `whyood.graphs.EMBEDDERS`, or "all".
        scorers: Some of "forest", "boosting" and "logistic".
        weighted: Whether edges are weighted by the objects' distance and overlap.
        threshold: The score from which a box makes a node. By default, the object model's part.
        per_class: The most images to use of each class.
        held_out: The share of each group to test on.
        seed: Seeds every split and random choice.
        resume: A folder in which finished steps are kept, so that the same call goes on where it stopped.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.

    Returns:
        The test figures of each embedder and scorer, and the training figures too in `metrics`.

    Raises:
        UsageError: There are fewer than two ancestors, or a scorer can't tell groups apart.
        WhyoodError: The images have no labels, or an ancestor has no class.
    """
    options = ModelOptions.from_arguments(locals())
    embedders, scorers = check_grid(embedders, scorers, held_out)
    if unsupervised := [name for name in scorers if not SCORERS[name].supervised]:
        raise UsageError(f"{unsupervised[0]} can't tell groups apart: use forest, boosting or logistic")
    if isinstance(ancestors, str) or len(ancestors) < 2:
        raise UsageError("give two or more ancestors")
    source = _open_labelled(images, class_column)
    labels = sorted({sample.label for sample in source if sample.label is not None})
    if not labels:
        raise WhyoodError(f"expected images labelled by class in {source.name}, as in a folder for each WordNet id")
    groups = Hierarchy(hierarchy).group(labels, ancestors)
    if empty := [ancestor for ancestor in ancestors if ancestor not in groups.values()]:
        raise WhyoodError(f"expected classes under {join_first(empty)} in {source.name}; it has {join_first(labels)}")
    members = {ancestor: [label for label in groups if groups[label] == ancestor] for ancestor in ancestors}
    sources = [
        replace(select_classes(source, part, per_class), name=f"the group {name}") for name, part in members.items()
    ]
    finders = Finders(options, None, weighted=weighted, threshold=threshold)
    checkpoints = Checkpoints(resume, finders.list_dependencies(finders.names[0]), sources, scorers, held_out, seed)
    sides = lru_cache(lambda: [finders.split_graphs(part, None, held_out, seed)[finders.names[0]] for part in sources])

    cells = []
    with progress.task("Embedders", len(embedders)) as advance:
        for embedder in embedders:
            cells.append(
                checkpoints.extend(embedder).load_or_compute(
                    "wordnet", partial(_run_embedder, sides, embedder, scorers, seed)
                )
            )
            advance(1)
    table = pd.DataFrame([row for cell in cells for row in cell["rows"]])
    sizes = [f"{name} ({part.total:,} images)" for name, part in zip(members, sources, strict=True)]
    notes = [f"The groups are {', '.join(sizes)}."]
    if others := [label for label in labels if label not in groups]:
        notes.append(f"Left out the classes under no ancestor: {join_first(others)}.")
    tested = table[table.split == "test"].drop(columns="split")
    summary = tested.sort_values("auroc", ascending=False, kind="stable", ignore_index=True)
    return Benchmark(summary, cells[0]["failures"], notes, table)


def _run_embedder(sides: Any, embedder: str, scorers: list[str], seed: int) -> dict[str, Any]:
    groups: list[GraphSplit] = sides()
    graphs = {"train": [group.train for group in groups], "test": [group.test for group in groups]}
    labels = {split: np.repeat(range(len(groups)), [len(part) for part in parts]) for split, parts in graphs.items()}
    embedding, train = Embedding.fit(embedder, [graph for part in graphs["train"] for graph in part], seed)
    embedded = {"train": train, "test": embedding([graph for part in graphs["test"] for graph in part])}
    rows = []
    for name in scorers:
        scorer: Any = SCORERS[name](seed).fit(train, labels["train"])
        for split, part in embedded.items():
            found = one_vs_rest(labels[split], scorer.probabilities(part))
            rows.append({"embedder": embedder, "scorer": name, "split": split, **found, "images": len(part)})
    return {"rows": rows, "failures": [failure for group in groups for failure in group.failures]}


def _open_labelled(images: Images, column: str | None) -> Source:
    if column is None:
        return open_repeatable(images)
    source = open_source(images, groups=column)
    return replace(source, samples=lambda: (replace(sample, label=sample.group, group=None) for sample in source))

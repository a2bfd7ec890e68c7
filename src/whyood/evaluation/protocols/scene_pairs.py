"""The scene tasks of the Visual Concept Networks paper (Ganguly, Gupta and Chaudhary, 2024): Tables 1 to 4."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from whyood import progress
from whyood.detectors.vcn import SCORERS, Embedding
from whyood.errors import UsageError, WhyoodError, join_first
from whyood.evaluation import metrics
from whyood.evaluation.comparison import NORMAL, Evaluation
from whyood.evaluation.outcome import Benchmark
from whyood.evaluation.protocols.concepts import Finders, GraphSplit, Vocabularies, check_grid
from whyood.evaluation.resume import Checkpoints, hash_settings, open_repeatable
from whyood.evaluation.subsets import select_classes
from whyood.images import Images, Source, open_source
from whyood.images.readers.lmdb import list_databases, parse_database_name
from whyood.io.atomic import StrPath, expand_home
from whyood.models.options import ModelOptions, NameList
from whyood.specs import suggest_keywords

OUTDOOR = ("church_outdoor", "bridge", "tower")
INDOOR = ("bedroom", "classroom", "conference_room", "kitchen", "living_room", "dining_room", "restaurant")

Pair = tuple[str, str]
"""The normal scene, and the unusual one."""

FAR: list[Pair] = list(product(OUTDOOR, INDOOR))
NEAR: list[Pair] = [*combinations(INDOOR, 2), *combinations(OUTDOOR, 2)]
#: The two pairs that the paper reports.
PAPER: list[Pair] = [("church_outdoor", "dining_room"), ("living_room", "dining_room")]
PAPER_EMBEDDERS = ("graph2vec", "gl2vec", "fgsd", "sf", "netlsd", "feather", "ldp", "wavelet")

_NAMED = {"all": FAR + NEAR, "far": FAR, "near": NEAR, "paper": PAPER}


@dataclass(frozen=True, eq=False, repr=False)
class ScenePairs(Benchmark):
    """The result of `scene_pairs`. Its `summary` has the mean test figures of the far and of the near pairs."""

    mahalanobis: Mapping[Pair, Evaluation]
    """The paper's Figure 2, with a curve for each embedder: on its two pairs if they were run, else on the first."""


@suggest_keywords
def scene_pairs(
    images: Images,
    *,
    test: Images | None = None,
    pairs: str | Sequence[str] = "all",
    scenes: Mapping[str, str] | None = None,
    embedders: Sequence[str] = (*PAPER_EMBEDDERS, "size", "relations"),
    scorers: Sequence[str] = ("logistic", "boosting", "ocsvm", "mahalanobis"),
    vocabularies: Vocabularies = None,
    weighted: bool = False,
    threshold: float | None = None,
    per_class: int | None = 100_000,
    held_out: float = 0.2,
    seed: int = 0,
    resume: StrPath | None = None,
    object_model: str | None = None,
    vocabulary: NameList | None = None,
    detections: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
) -> ScenePairs:
    """Tell pairs of scenes apart by their concept graphs, with every embedder, scorer and vocabulary.

    Args:
        images: A folder of LSUN's databases, or any labelled images.
        test: Labelled images to test on. Without them, a share of each scene is held out.
        pairs: "all", "far", "near", "paper", or pairs as "normal:unusual".
        scenes: Your label for each of LSUN's scenes, where they differ.
        embedders: Names from `whyood.graphs.EMBEDDERS`, or "all".
        scorers: Some of "logistic", "boosting", "forest", "ocsvm", "mahalanobis" and "prototypes", or "all".
        vocabularies: Several vocabularies to compare, as a list or by name, in place of `vocabulary`.
        weighted: Whether edges are weighted by the objects' distance and overlap.
        threshold: The score from which a box makes a node. By default, the object model's own.
        per_class: The most images to use of each scene.
        held_out: The share of each scene to test on, without `test`.
        seed: Seeds every split and random choice.
        resume: A folder in which finished steps are kept, so that the same call goes on where it stopped.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.

    Returns:
        The mean figures of the far and the near pairs, and a row for each run.

    Raises:
        UsageError: A pair, scene, embedder or scorer is unknown.
        WhyoodError: A scene is missing, or has too few images.
    """
    options = ModelOptions.from_arguments(locals())
    embedders, scorers = check_grid(embedders, scorers, held_out)
    chosen = _choose_pairs(pairs)
    names = dict.fromkeys(scene for pair in chosen for scene in pair)
    if unknown := [scene for scene in scenes or () if scene not in (*OUTDOOR, *INDOOR, *names)]:
        raise UsageError(f"LSUN's scenes are {', '.join(OUTDOOR + INDOOR)}, not {unknown[0]!r}")
    labels = {scene: (scenes or {}).get(scene, scene) for scene in names}
    sources = _split_by_scene(images, labels, "train", per_class)
    tests = {} if test is None else _split_by_scene(test, labels, "val", per_class)
    contents = {scene: resume and hash_settings(sources[scene], tests.get(scene)) for scene in names}
    finders = Finders(options, vocabularies, weighted=weighted, threshold=threshold)
    drawn = [pair for pair in PAPER if pair in chosen] or chosen[:1]
    sides = lru_cache(maxsize=None)(
        lambda scene: finders.split_graphs(sources[scene], tests.get(scene), held_out, seed)
    )

    rows = []
    failures: dict[str, str] = {}
    figures: dict[Pair, dict[str, dict[str, np.ndarray]]] = {}
    with progress.task("Scene pairs", len(finders.names) * len(chosen) * len(embedders)) as advance:
        for vocabulary in finders.names:
            checkpoints = Checkpoints(resume, finders.list_dependencies(vocabulary), scorers, held_out, seed)
            for pair, embedder in product(chosen, embedders):
                draw = pair in drawn and vocabulary == finders.names[0]
                step = checkpoints.extend([contents[scene] for scene in pair], embedder, draw)
                cell = step.load_or_compute(
                    "pair", partial(_run_embedder, sides, pair, vocabulary, embedder, scorers, seed, draw)
                )
                setting = {"normal": pair[0], "unusual": pair[1], "group": _name_group(pair), "vocabulary": vocabulary}
                rows += [setting | {"embedder": embedder} | row for row in cell["rows"]]
                failures |= dict(cell["failures"])
                for side, scores in zip((NORMAL, pair[1]), cell["mahalanobis"], strict=False):
                    figures.setdefault(pair, {}).setdefault(side, {})[embedder] = scores
                advance(1)

    table = pd.DataFrame(rows)
    means = table.groupby(["group", "vocabulary", "embedder", "scorer"], sort=False)
    summary = means[["auroc_test", "average_precision_test", "f1_test", "balanced_accuracy_test"]].mean()
    notes = [f"The scorer {name} trains on both scenes of a pair." for name in scorers if SCORERS[name].supervised]
    curves = {pair: Evaluation.of(sets, seed=seed) for pair, sets in figures.items()}
    return ScenePairs(summary.assign(pairs=means.size()).reset_index(), list(failures.items()), notes, table, curves)


def _run_embedder(
    sides: Any, pair: Pair, vocabulary: str, embedder: str, scorers: list[str], seed: int, draw: bool
) -> dict[str, Any]:
    """One embedder with each scorer. Without supervision, the embedder too sees the normal scene alone."""
    normal: GraphSplit = sides(pair[0])[vocabulary]
    unusual: GraphSplit = sides(pair[1])[vocabulary]

    @lru_cache
    def embedded(supervised: bool) -> dict[str, list[np.ndarray]]:
        embedding, rows = Embedding.fit(embedder, normal.train + (unusual.train if supervised else []), seed)
        train = np.split(rows, [len(normal.train)]) if supervised else [rows, embedding(unusual.train)]
        return {"train": train, "test": [embedding(normal.test), embedding(unusual.test)]}

    concepts = float(np.mean([len(graph.nodes) for graph in normal.train + unusual.train]))
    rows = []
    curves: list[np.ndarray] = []
    for name in scorers:
        scorer = SCORERS[name](seed)
        parts = embedded(scorer.supervised)
        if scorer.supervised:
            scorer.fit(np.concatenate(parts["train"]), np.repeat([0, 1], [len(side) for side in parts["train"]]))
        else:
            scorer.fit(parts["train"][0])
        row: dict[str, Any] = {"scorer": name, "uses_ood": scorer.supervised, "mean_concepts": concepts}
        for split, both in parts.items():
            scores = [scorer.score(side) for side in both]
            found = {measure.__name__: measure(*scores) for measure in (metrics.auroc, metrics.average_precision)}
            found |= metrics.verdict_metrics(*(side > scorer.cut_ for side in scores))
            row |= {f"{key}_{split}": value for key, value in found.items()} | {f"images_{split}": sum(map(len, both))}
        curves = scores if draw and name == "mahalanobis" else curves
        rows.append(row)
    return {"rows": rows, "mahalanobis": curves, "failures": normal.failures + unusual.failures}


def _choose_pairs(pairs: str | Sequence[str]) -> list[Pair]:
    chosen: list[Pair] = []
    for text in [pairs] if isinstance(pairs, str) else pairs:
        first, _, second = (part.strip() for part in text.partition(":"))
        if text.strip().lower() not in _NAMED and not (first and second and first != second):
            raise UsageError(f"a pair is {', '.join(_NAMED)}, or two scenes as in kitchen:bedroom; not {text!r}")
        chosen += _NAMED.get(text.strip().lower(), [(first, second)])
    return list(dict.fromkeys(chosen))


def _name_group(pair: Pair) -> str:
    return "far" if {pair, pair[::-1]} & set(FAR) else "near" if {pair, pair[::-1]} & set(NEAR) else "other"


def _split_by_scene(images: Images, labels: dict[str, str], split: str, per_class: int | None) -> dict[str, Source]:
    """Each scene's images. From LSUN's folder that is one database, so that no other is read."""
    found = list_databases(expand_home(images)) if isinstance(images, str | os.PathLike) else []
    lsun = {parse_database_name(folder): folder for folder in found}
    whole = None if lsun else open_repeatable(images)
    sources = {}
    for scene, label in labels.items():
        folder = lsun.get((label, split)) or lsun.get((label, None))
        if lsun and folder is None:
            raise WhyoodError(
                f"expected the database {label}_{split}_lmdb in {images!s}; "
                f"it has {join_first(path.name for path in found)}"
            )
        source = select_classes(whole or open_source(folder), [label], per_class)
        sources[scene] = replace(source, name=f"{label} in {source.name}")
    return sources

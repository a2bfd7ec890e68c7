"""The normal graphs that a fitted VCN keeps, to compare new images with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyood.detectors.base import Context
from whyood.detectors.vcn.clusters import compute_squared_distances, find_distinct_means
from whyood.detectors.vcn.embedding import Embedding, GraphRule
from whyood.detectors.vcn.evidence import ConceptSummary, Scene, UsualConcepts
from whyood.detectors.vcn.wording import make_names_distinct
from whyood.graphs import ConceptGraph
from whyood.graphs.graph import OBJECT, is_found, make_link_keys, measure_prominence, stack_records
from whyood.signals.signals import Signals

_MOST_USUAL = 10


@dataclass(frozen=True)
class Norms:
    """What the images of one kind hold.

    `concepts` and `links` count the images that have each. `typical` has, for each concept of which most
    images show at least a trace, its objects in the image where it is of median prominence.
    """

    images: int
    concepts: Counter[int]
    links: Counter[int]
    typical: dict[int, np.ndarray]

    @classmethod
    def of(cls, graphs: Sequence[ConceptGraph]) -> Norms:
        """Count what the graphs of one kind hold."""
        objects = stack_records([graph.objects for graph in graphs])
        owners = np.repeat(np.arange(len(graphs)), [len(graph.objects) for graph in graphs])
        thresholds = np.array([graph.threshold for graph in graphs], np.float32)[owners]
        amounts, sure = measure_prominence(objects, thresholds), is_found(objects, thresholds)
        typical = {}
        for concept in np.flatnonzero(2 * np.bincount(objects["concept"]) >= len(graphs)).tolist():
            own = objects["concept"] == concept
            totals = np.bincount(owners[own], amounts[own] ** 2, len(graphs))
            counts = np.bincount(owners[own & sure], minlength=len(graphs))
            median = np.lexsort((totals, counts))[len(graphs) // 2]
            if totals[median]:
                typical[concept] = objects[own & (owners == median)]
        concepts = Counter(concept for graph in graphs for concept in graph.nodes.tolist())
        links = Counter(key for graph in graphs for key in make_link_keys(graph.links).tolist())
        return cls(len(graphs), concepts, links, typical)


class Bank:
    """The kept normal graphs, sorted into kinds: their classes, and distinct clusters within those."""

    def __init__(self, packed: dict[str, Any], rule: GraphRule, embedding: Embedding, context: Context) -> None:
        self._packed, self._context = packed, context
        self.names = make_names_distinct(context.vocabulary)
        objects = np.zeros(len(packed["objects"]["concept"]), OBJECT)
        for name, column in packed["objects"].items():
            objects[name] = column
        parts = zip(np.split(objects, packed["ends"][:-1]), packed["sizes"], packed["thresholds"].tolist(), strict=True)
        self.graphs = [rule.rebuild(*part) for part in parts]
        self._rows = embedding(self.graphs).astype(np.float64)
        self._lengths = np.square(self._rows).sum(axis=1)
        # A structural embedder's clusters would be graphs of one size, and not kinds of scene.
        kinds = (
            kind for label in np.unique(packed["labels"]) for kind in self._split(label, embedding.embedder.scaled)
        )
        self._kinds = sorted(kinds, key=len, reverse=True)
        self._means = np.stack([self._rows[members].mean(axis=0) for members in self._kinds])
        self._norms: dict[int, Norms] = {}

    @staticmethod
    def pack(signals: Signals, rule: GraphRule, keep_images: bool) -> dict[str, Any]:
        """Return the saved form of some normal images, from which a `Bank` is made."""
        assert signals.objects is not None
        graphs = rule(signals.objects)
        objects = stack_records([graph.objects for graph in graphs])
        return {
            "objects": {name: objects[name].copy() for name in OBJECT.names or ()},
            "ends": np.cumsum([len(graph.objects) for graph in graphs]),
            "sizes": np.array([found.size for found in signals.objects]),
            "thresholds": np.array([graph.threshold for graph in graphs]),
            "labels": np.zeros(len(graphs), np.int64) if signals.labels is None else signals.labels.numpy().copy(),
            "labelled": signals.labels is not None and len(signals.labels.unique()) > 1,
            "paths": signals.paths and list(signals.paths),
            "pictures": list(signals.thumbnails) if keep_images and signals.thumbnails else None,
        }

    def find_nearest(self, graph: ConceptGraph, row: np.ndarray) -> int:
        """The normal graph nearest in the embedding. Of several as near, the one that shares most concepts."""
        distances = self._lengths - 2 * (self._rows @ row)
        tied = np.flatnonzero(distances <= distances.min() + 1e-6 * (self._lengths.mean() + row @ row))
        present = set(graph.nodes.tolist())
        return int(min(tied, key=lambda number: len(present ^ set(self.graphs[number].nodes.tolist()))))

    def find_norms(self, row: np.ndarray) -> Norms:
        """Return the norms of the kind of normal image that `row` is most like."""
        kind = int(compute_squared_distances(row[None], self._means).argmin())
        if kind not in self._norms:
            self._norms[kind] = Norms.of([self.graphs[number] for number in self._kinds[kind]])
        return self._norms[kind]

    def _split(self, label: int, distinct: bool) -> list[np.ndarray]:
        """The members of one class; with `distinct`, of each distinct kind in it."""
        members = np.flatnonzero(self._packed["labels"] == label)
        if not distinct:
            return [members]
        rows = self._rows[members]
        kinds = compute_squared_distances(rows, find_distinct_means(rows, self._context.seed)).argmin(axis=1)
        return [members[kinds == kind] for kind in np.unique(kinds)]

    def make_scene(self, number: int) -> Scene:
        """Make the scene of one kept graph."""
        packed = self._packed
        return replace(
            Scene.of(self.graphs[number], self.names, tuple(packed["sizes"][number].tolist())),
            path=packed["paths"][number] if packed["paths"] else "",
            label=self._context.class_name(int(packed["labels"][number])) if packed["labelled"] else "",
            picture=packed["pictures"][number] if packed["pictures"] else None,
        )

    def summarise(self) -> ConceptSummary:
        """Describe each kind by its usual concepts and its most typical image."""
        classes = []
        for members, mean in zip(self._kinds, self._means, strict=True):
            norms = Norms.of([self.graphs[number] for number in members])
            typical = self.make_scene(members[compute_squared_distances(self._rows[members], mean[None]).argmin()])
            shares = {self.names[key]: count / norms.images for key, count in norms.concepts.most_common(_MOST_USUAL)}
            classes.append(UsualConcepts(typical.label, norms.images, shares, typical))
        return ConceptSummary(classes, float(np.mean([not len(graph.nodes) for graph in self.graphs])))

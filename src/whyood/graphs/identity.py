"""Embedders that know which concepts are there, and the baseline that only counts them.

A concept graph is a clique and some isolated nodes, so an embedder that ignores which node is
which sees little more than the size of the clique. These see the concepts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyood.graphs.base import Embedder
from whyood.graphs.graph import ConceptGraph, is_found, make_link_keys, measure_prominence, stack_records
from whyood.graphs.terms import ExtractTerms, Terms, find_largest, split_chunks, sum_terms
from whyood.graphs.tokens import count_concept_tokens


class Size(Embedder):
    """The number of concepts alone: the baseline for all others."""

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return 1

    def _fill(self, graphs: Sequence[ConceptGraph], out: np.ndarray) -> None:
        out[:, 0] = [len(graph.nodes) for graph in graphs]


class _Part(NamedTuple):
    """One family of features, which is scaled to the length `weight`.

    It has one more column, the constant `emptiness`. That gives a graph with nothing in it a
    direction of its own, and keeps a few faint guesses from being scaled up to a whole scene.
    """

    extract: ExtractTerms
    emptiness: float
    weight: float = 1.0


class _ConceptEmbedder(Embedder):
    """Rows of length 1, over the `max_features` features of each part that training saw most."""

    scaled = True

    def __init__(self, max_features: int = 400) -> None:
        self.max_features = max_features

    def _list_parts(self) -> list[_Part]:
        raise NotImplementedError

    def _fit(self, graphs: Sequence[ConceptGraph]) -> None:
        found = [sum_terms(graphs, part.extract) for part in self._list_parts()]
        self.columns_ = [keys[find_largest(amounts, self.max_features)] for keys, amounts in found]

    @property
    def width(self) -> int:
        return sum(len(columns) + 2 for columns in self.columns_)

    def _fill(self, graphs: Sequence[ConceptGraph], out: np.ndarray) -> None:
        parts = self._list_parts()
        length = np.linalg.norm([part.weight for part in parts])
        for rows, chunk in split_chunks(graphs):
            start = 0
            for part, columns in zip(parts, self.columns_, strict=True):
                terms = part.extract(chunk)
                squares = np.bincount(terms.rows, terms.values**2, len(chunk))
                scale = part.weight / length / np.sqrt(squares + part.emptiness**2)
                end = start + len(columns) + 1
                out[rows, start:end] = terms.dense(len(chunk), columns) * scale[:, None]
                out[rows, end] = part.emptiness * scale
                start = end + 1


class Counts(_ConceptEmbedder):
    """How many objects of each concept there are, on a log scale."""

    def _list_parts(self) -> list[_Part]:
        return [_Part(_extract_counts, emptiness=0.5)]


class Confidences(_ConceptEmbedder):
    """The best score of each concept, those below the threshold too."""

    def _list_parts(self) -> list[_Part]:
        return [_Part(_extract_confidences, emptiness=0.3)]


class Prominence(_ConceptEmbedder):
    """How sure, large and numerous each concept is: the nodes alone, with no edges."""

    def _list_parts(self) -> list[_Part]:
        return [_Part(_extract_prominences, emptiness=0.1), _Part(_extract_soft_counts, emptiness=0.3, weight=0.6)]


class Relations(Prominence):
    """Prominence, and weighted co-occurrence by spatial relation. The default."""

    def _list_parts(self) -> list[_Part]:
        return [*super()._list_parts(), _Part(_extract_relations, emptiness=0.3, weight=0.3)]


class ConceptWL(_ConceptEmbedder):
    """Weisfeiler-Lehman tokens that start from concept labels."""

    def __init__(self, max_features: int = 1000, rounds: int = 2) -> None:
        self.max_features = max_features
        self.rounds = rounds

    def _list_parts(self) -> list[_Part]:
        return [_Part(lambda graphs: count_concept_tokens(graphs, self.rounds), emptiness=0.5)]


def _stack_with_rows(records: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The records of many graphs as one array, and the graph of each."""
    rows = np.repeat(np.arange(len(records)), [len(part) for part in records])
    return rows, stack_records(records)


def _extract_objects(graphs: Sequence[ConceptGraph]) -> tuple[Terms, np.ndarray, np.ndarray]:
    """Terms of each object's score in thresholds; the objects; and their thresholds."""
    rows, objects = _stack_with_rows([graph.objects for graph in graphs])
    thresholds = np.array([graph.threshold for graph in graphs], dtype=np.float32)[rows]
    scores = objects["score"].astype(np.float64) / thresholds
    return Terms(rows, objects["concept"].astype(np.int64), scores), objects, thresholds


def _extract_counts(graphs: Sequence[ConceptGraph]) -> Terms:
    terms, objects, thresholds = _extract_objects(graphs)
    terms = terms._replace(values=1.0 * is_found(objects, thresholds)).merge()
    return terms._replace(values=np.log1p(terms.values))


def _extract_confidences(graphs: Sequence[ConceptGraph]) -> Terms:
    return _extract_objects(graphs)[0].merge(np.maximum)


def _extract_soft_counts(graphs: Sequence[ConceptGraph]) -> Terms:
    terms = _extract_objects(graphs)[0].merge()
    return terms._replace(values=np.sqrt(terms.values))


def _extract_prominences(graphs: Sequence[ConceptGraph]) -> Terms:
    terms, objects, thresholds = _extract_objects(graphs)
    return terms._replace(values=measure_prominence(objects, thresholds)).merge(np.hypot)


def _extract_relations(graphs: Sequence[ConceptGraph]) -> Terms:
    """Each link's strength, raised by the weight of its edge."""
    rows, links = _stack_with_rows([graph.links for graph in graphs])
    weights = [
        graph.weights[
            graph.nodes.searchsorted(graph.links["first"]),
            graph.nodes.searchsorted(graph.links["second"]),
        ]
        for graph in graphs
    ]
    values = links["strength"] * np.concatenate(weights) ** 0.25
    return Terms(rows, make_link_keys(links), values).merge()

"""From an image's detections to a graph, and from the graph to a row of numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from whyood.errors import WhyoodError
from whyood.graphs import ConceptGraph, Embedder, make_embedder, restore_embedder
from whyood.signals.detections import Detections

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class GraphRule:
    """How detections become a graph. A `threshold` of None is the object model's own."""

    n_concepts: int
    weighted: bool = True
    merge: str = "max"
    threshold: float | None = None
    one_name: bool = True

    def __call__(self, detections: Iterable[Detections]) -> list[ConceptGraph]:
        """Make each image's graph."""
        return [self._graph(found) for found in detections]

    def _graph(self, found: Detections) -> ConceptGraph:
        if not isinstance(found, Detections):
            raise WhyoodError(f"objects must be a Detections for each image, not a {type(found).__name__}")
        return ConceptGraph.from_boxes(
            found.boxes,
            found.concepts,
            found.scores,
            size=found.size,
            n_concepts=self.n_concepts,
            threshold=self.threshold or found.threshold,
            weighted=self.weighted,
            merge=self.merge,
            one_name=self.one_name,
        )

    def rebuild(self, objects: np.ndarray, size: tuple[int, int], threshold: float) -> ConceptGraph:
        """The graph of `OBJECT` records, such as another graph's with some changed."""
        return ConceptGraph.from_objects(objects, size, self.n_concepts, threshold, self.weighted, self.merge)


@dataclass(frozen=True)
class Embedding:
    """A fitted embedder. Columns that don't share a scale are standardised, by `centre` and `scale`."""

    embedder: Embedder
    centre: np.ndarray | None = field(default=None, repr=False)
    scale: np.ndarray | None = field(default=None, repr=False)

    @classmethod
    def fit(cls, name: str, graphs: Sequence[ConceptGraph], seed: int = 0) -> tuple[Self, np.ndarray]:
        """Fit an embedder, and return the embedding with the float32 rows that it gives `graphs`."""
        embedder = make_embedder(name)
        if "seed" in embedder.get_params():
            embedder.set_params(seed=seed)
        rows = embedder.fit(graphs).transform(graphs)
        if embedder.scaled:
            return cls(embedder), rows
        centre = rows.mean(axis=0, dtype=np.float64)
        chunks = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        spread = np.sqrt(sum(np.square(chunk - centre).sum(axis=0) for chunk in chunks) / len(rows))
        # A column that varied only by rounding may yet vary in new graphs, so it gets the others' scale.
        varies = spread > 1e-6 * np.abs(centre) + 1e-9
        scale = np.where(varies, spread, np.median(spread[varies]) if varies.any() else 1)
        embedding = cls(embedder, centre.astype(np.float32), scale.astype(np.float32))
        return embedding, embedding._standardise(rows)

    def __call__(self, graphs: Sequence[ConceptGraph]) -> np.ndarray:
        """Embed graphs as float32 rows."""
        return self._standardise(self.embedder.transform(graphs))

    def _standardise(self, rows: np.ndarray) -> np.ndarray:
        if self.centre is not None:
            rows -= self.centre
            rows /= self.scale
        return rows

    def state(self) -> dict[str, Any]:
        """Return the embedding as a tree that can be saved."""
        return {"embedder": self.embedder.state(), "centre": self.centre, "scale": self.scale}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Rebuild an embedding from its `state`."""
        return cls(restore_embedder(state["embedder"]), state["centre"], state["scale"])

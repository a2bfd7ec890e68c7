"""What every embedder shares: the scikit-learn interface, and saving as plain data."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from whyood.errors import NotFittedError, WhyoodError
from whyood.graphs.blocks import Blocks, batch_graphs
from whyood.graphs.graph import ConceptGraph


class Embedder(TransformerMixin, BaseEstimator):
    """Turns graphs (ConceptGraph or NetworkX) into one row of numbers each.

    A row depends on its graph and on what `fit` learned, never on the other graphs in the call.
    """

    #: Whether the columns share one scale. Those that don't should be standardised before use.
    scaled = False

    def fit(self, graphs: Iterable[Any], y: Any = None) -> Self:
        """Learn from training graphs.

        Args:
            graphs: Concept graphs or NetworkX graphs.
            y: Not used. scikit-learn's pipelines pass it.

        Returns:
            This embedder, fitted.

        Raises:
            WhyoodError: There are no graphs.
        """
        graphs = _as_concept_graphs(graphs)
        if not graphs:
            raise WhyoodError(f"{type(self).__name__} needs at least one graph to fit on")
        self._fit(graphs)
        self.fitted_ = True
        return self

    def transform(self, graphs: Iterable[Any], dtype: type = np.float32) -> np.ndarray:
        """Embed graphs.

        Args:
            graphs: Concept graphs or NetworkX graphs.
            dtype: That of the result, and not of the arithmetic.

        Returns:
            A row for each graph.

        Raises:
            NotFittedError: `fit` has not been called.
        """
        if not hasattr(self, "fitted_"):
            raise NotFittedError(f"fit {type(self).__name__} before it embeds graphs")
        graphs = _as_concept_graphs(graphs)
        out: np.ndarray = np.zeros((len(graphs), self.width), dtype=dtype)
        self._fill(graphs, out)
        return out

    @property
    def width(self) -> int:
        """The length of an embedding."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        """The settings and all that was learned, as arrays and JSON values."""
        return {"class": type(self).__name__, "attributes": dict(vars(self))}

    def _fit(self, graphs: Sequence[ConceptGraph]) -> None:
        """Learn from the training graphs. Most embedders have nothing to learn."""

    def _fill(self, graphs: Sequence[ConceptGraph], out: np.ndarray) -> None:
        raise NotImplementedError


class BlockEmbedder(Embedder):
    """An embedder that is a formula in the active block and the number of isolated nodes."""

    def _fill(self, graphs: Sequence[ConceptGraph], out: np.ndarray) -> None:
        for rows, blocks in batch_graphs(graphs):
            out[rows] = self._embed(blocks)

    def _embed(self, blocks: Blocks) -> np.ndarray:
        raise NotImplementedError


def _as_concept_graphs(graphs: Iterable[Any]) -> list[ConceptGraph]:
    return [g if isinstance(g, ConceptGraph) else ConceptGraph.from_networkx(g) for g in graphs]

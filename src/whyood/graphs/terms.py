"""Sparse features of many graphs, and the choice of columns that makes them dense."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from whyood.graphs.graph import ConceptGraph

_CHUNK = 2048


class Terms(NamedTuple):
    """Sparse features: graph `rows[i]` has the amount `values[i]` of the feature `keys[i]`."""

    rows: np.ndarray
    keys: np.ndarray
    values: np.ndarray

    def merge(self, reduce: np.ufunc = np.add) -> Terms:
        """Add up the terms of the same graph and feature."""
        order = np.lexsort((self.keys, self.rows))
        rows, keys = self.rows[order], self.keys[order]
        first = np.ones(len(rows), dtype=bool)
        first[1:] = (rows[1:] != rows[:-1]) | (keys[1:] != keys[:-1])
        starts = np.flatnonzero(first)
        return Terms(rows[starts], keys[starts], reduce.reduceat(self.values[order], starts))

    @staticmethod
    def join(parts: Sequence[Terms]) -> Terms:
        """Join terms end to end."""
        return Terms(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def dense(self, n_rows: int, columns: np.ndarray) -> np.ndarray:
        """A row for each graph, with a column for each of the sorted keys `columns`.

        A last column holds the length of all other features together, so a row keeps its length
        and a feature that training never saw still tells.
        """
        width = len(columns) + 1
        index = np.searchsorted(columns, self.keys)
        index[np.append(columns, -1)[index] != self.keys] = len(columns)
        squares = np.bincount(self.rows * width + index, self.values**2, n_rows * width)
        return np.sqrt(squares.reshape(n_rows, width))


ExtractTerms = Callable[[Sequence[ConceptGraph]], Terms]


def split_chunks(graphs: Sequence[ConceptGraph]) -> Iterator[tuple[slice, Sequence[ConceptGraph]]]:
    """Yield the graphs a chunk at a time, each with its slice."""
    for start in range(0, len(graphs), _CHUNK):
        rows = slice(start, start + _CHUNK)
        yield rows, graphs[rows]


def sum_terms(graphs: Sequence[ConceptGraph], extract: ExtractTerms) -> tuple[np.ndarray, np.ndarray]:
    """Every feature of the graphs, sorted, and its total amount."""
    parts = []
    for _, chunk in split_chunks(graphs):
        terms = extract(chunk)
        parts.append(terms._replace(rows=np.zeros_like(terms.rows)).merge())
    return Terms.join(parts).merge()[1:]


def find_largest(amounts: np.ndarray, limit: int) -> np.ndarray:
    """The positions of the `limit` largest amounts, ascending."""
    return np.sort(np.argsort(-amounts, kind="stable")[:limit])

"""Batches of active blocks, and the matrices that structural embedders take from them.

A concept graph has one node for each word of the vocabulary, but only the k concepts found in the
image have edges. Every matrix of the graph is therefore block-diagonal: a k x k block, and a
trivial entry for each isolated node. Work on the block costs the same for 80 words as for 1,203.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyood.graphs.graph import ConceptGraph

# The most numbers in one temporary array, which bounds memory however many graphs there are.
_BATCH_NUMBERS = 1 << 20


@dataclass
class Blocks:
    """Graphs whose active blocks have the same size, out of the same number of nodes."""

    weights: np.ndarray  # (graphs, k, k), symmetric, with a zero diagonal
    n_nodes: int

    @property
    def k(self) -> int:
        """The number of nodes in each block."""
        return self.weights.shape[1]

    @property
    def isolated(self) -> int:
        """How many nodes lie outside the block."""
        return self.n_nodes - self.k

    @cached_property
    def edges(self) -> np.ndarray:
        """The 0/1 adjacency matrices."""
        return (self.weights > 0).astype(np.float64)

    @cached_property
    def looped(self) -> np.ndarray:
        """The weights with a self-loop of weight 1 on every node, as karateclub adds them."""
        return self.weights + np.eye(self.k)

    @cached_property
    def degrees(self) -> np.ndarray:
        """Each node's number of neighbours, plus 2 for its self-loop."""
        return self.edges.sum(axis=2) + 2

    @cached_property
    def clustering(self) -> np.ndarray:
        """The share of each node's pairs of neighbours that are joined."""
        neighbours = self.degrees - 2
        closed = (self.edges @ self.edges * self.edges).sum(axis=2)
        return closed / np.maximum(neighbours * (neighbours - 1), 1)

    def walk(self, stochastic: bool) -> tuple[np.ndarray, float]:
        """The random-walk matrices, and the one entry that an isolated node has in them.

        karateclub divides the weights by unweighted degrees that count a loop twice, so its rows
        don't sum to 1. `stochastic` divides by the row sums instead.
        """
        if stochastic:
            return self.looped / self.looped.sum(axis=2, keepdims=True), 1.0
        return self.looped / self.degrees[:, :, None], 0.5

    def reach(self) -> Iterator[np.ndarray]:
        """Which nodes lie within 1, 2, 3, ... steps of each other, as 0/1 matrices."""
        step = within = self.edges + np.eye(self.k)
        while True:
            yield within
            within = np.minimum(within @ step, 1)


def batch_graphs(graphs: Sequence[ConceptGraph]) -> Iterator[tuple[np.ndarray, Blocks]]:
    """Stack the graphs by block size, and yield each stack with its positions in `graphs`."""
    positions = defaultdict(list)
    for position, graph in enumerate(graphs):
        positions[len(graph.nodes), graph.n_concepts].append(position)
    for (k, n_nodes), rows in positions.items():
        step = max(1, _BATCH_NUMBERS // max(k**3, 256 * k, 1024))
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            if k:
                weights = np.array([graphs[row].weights for row in chunk], dtype=np.float64)
            else:  # one isolated node stands in for an empty block
                weights = np.zeros((len(chunk), 1, 1))
            yield np.array(chunk), Blocks(weights, max(n_nodes, 1))


def compute_laplacian(weights: np.ndarray) -> np.ndarray:
    """Row sums on the diagonal, less the weights."""
    return weights.sum(axis=2)[:, :, None] * np.eye(weights.shape[1]) - weights


def compute_normalised_laplacian(weights: np.ndarray) -> np.ndarray:
    """The Laplacian scaled on both sides by the root of the row sums. Zero rows stay zero."""
    sums = weights.sum(axis=2)
    scale = np.where(sums > 0, sums, np.inf) ** -0.5
    return scale[:, :, None] * compute_laplacian(weights) * scale[:, None, :]


def from_spectrum(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The symmetric matrices that have these eigenvalues and eigenvectors."""
    return (vectors * values[:, None, :]) @ vectors.transpose(0, 2, 1)


def compute_pseudo_inverse(matrices: np.ndarray) -> np.ndarray:
    """The pseudo-inverses of Laplacians, whose zero eigenvalues come out as rounding noise."""
    values, vectors = np.linalg.eigh(matrices)
    noise = 1e-10 * np.maximum(values[:, -1:], 1)
    return from_spectrum(1 / np.where(values > noise, values, np.inf), vectors)


def compute_histograms(values: np.ndarray, bins: int, low: float, high: float) -> np.ndarray:
    """One histogram for each entry of the first axis. Values outside [low, high] are dropped.

    A value within rounding of a bin's edge goes to the upper bin, so node order can't move it.
    """
    place = (values.reshape(len(values), -1) - low) * (bins / (high - low))
    inside = (place >= -1e-8) & (place <= bins + 1e-8)
    index = np.clip(place + 1e-8, 0, bins - 1).astype(np.int64)
    index += bins * np.arange(len(values))[:, None]
    counts = np.bincount(index[inside], minlength=bins * len(values))
    return counts.reshape(len(values), bins).astype(np.float64)

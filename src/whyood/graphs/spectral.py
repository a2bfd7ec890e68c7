"""Embedders built on the spectrum of a graph's Laplacian."""

from collections.abc import Sequence

import numpy as np

from whyood.graphs.base import BlockEmbedder
from whyood.graphs.blocks import (
    Blocks,
    compute_histograms,
    compute_laplacian,
    compute_normalised_laplacian,
    compute_pseudo_inverse,
)
from whyood.graphs.graph import ConceptGraph


class NetLSD(BlockEmbedder):
    """The heat trace of the normalised Laplacian at 250 time scales.

    Tsitsulin et al., 2018: the mean of exp(-t * eigenvalue), for t from 0.01 to 100. As in
    karateclub, a graph of up to 400 nodes loses its two smallest eigenvalues. Larger graphs use
    the exact spectrum, where karateclub interpolates all but its ends.

    Args:
        steps: The number of time scales.

    Example:
        >>> rows = NetLSD().fit_transform(graphs)
    """

    def __init__(self, steps: int = 250) -> None:
        self.steps = steps

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return self.steps

    def _embed(self, blocks: Blocks) -> np.ndarray:
        dropped = min(2, blocks.n_nodes - 1) if blocks.n_nodes <= 400 else 0
        spare_zeros = blocks.isolated - dropped
        values = np.linalg.eigvalsh(compute_normalised_laplacian(blocks.weights))
        values = values[:, max(-spare_zeros, 0) :]
        heat = np.exp(values[:, :, None] * -np.logspace(-2, 2, self.steps)).sum(axis=1)
        return (heat + max(spare_zeros, 0)) / (blocks.n_nodes - dropped)


class SF(BlockEmbedder):
    """128 eigenvalues of the normalised Laplacian, in ascending order.

    de Lara and Pineau, 2018, take the smallest. These are the largest, as in karateclub: the
    smallest of a concept graph are all zero. A graph with fewer nodes is padded with zeros.
    """

    def __init__(self, dimensions: int = 128) -> None:
        self.dimensions = dimensions

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return self.dimensions

    def _embed(self, blocks: Blocks) -> np.ndarray:
        end = min(blocks.n_nodes, self.dimensions)
        values = np.linalg.eigvalsh(compute_normalised_laplacian(blocks.looped))[:, -end:]
        out = np.zeros((len(values), self.dimensions))
        out[:, end - values.shape[1] : end] = np.where(values > 1e-12, values, 0)
        return out


class FGSD(BlockEmbedder):
    """A histogram of the spectral distances between all pairs of nodes.

    Verma and Zhang, 2017: with P the pseudo-inverse of the normalised Laplacian, the distance is
    P[i, i] + P[j, j] - 2 P[i, j]. karateclub loses the zeros that round below zero, so its counts
    change with the numbering of the nodes. These don't.
    """

    def __init__(self, bins: int = 200, limit: float = 20.0) -> None:
        self.bins = bins
        self.limit = limit

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return self.bins

    def _embed(self, blocks: Blocks) -> np.ndarray:
        inverse = compute_pseudo_inverse(compute_normalised_laplacian(blocks.looped))
        own = np.diagonal(inverse, axis1=1, axis2=2)
        distances = own[:, :, None] + own[:, None, :] - 2 * inverse
        counts = compute_histograms(np.maximum(distances, 0), self.bins, 0, self.limit)
        counts += 2 * blocks.isolated * compute_histograms(own, self.bins, 0, self.limit)
        counts[:, 0] += blocks.isolated**2
        return counts


class IGE(BlockEmbedder):
    """Invariant graph embedding: diffused degrees, eigenvalues and commute times.

    Galland and Lelarge, 2019. On a whole concept graph the smallest eigenvalues are all zero and
    the commute times divide by zero, so unlike karateclub this embeds the active block alone, and
    takes the Laplacian's pseudo-inverse in place of five arbitrary eigenvectors. Degrees above
    the largest in training, or above `max_degree`, share the last column.
    """

    _ORDERS = (2, 3, 4, 2, 3, 4, 5, 6)
    _SIZES = (10, 20)

    def __init__(self, max_degree: int = 64) -> None:
        self.max_degree = max_degree

    def _fit(self, graphs: Sequence[ConceptGraph]) -> None:
        most = max(np.count_nonzero(graph.weights, axis=1).max(initial=0) for graph in graphs)
        self.max_degree_ = min(int(most) + 2, self.max_degree)

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return len(self._ORDERS) * (self.max_degree_ + 1) + 2 * sum(self._SIZES)

    def _embed(self, blocks: Blocks) -> np.ndarray:
        degrees = np.minimum(blocks.degrees, self.max_degree_).astype(np.int64)
        one_hot = np.eye(self.max_degree_ + 1)[degrees]
        walk, _ = blocks.walk(stochastic=True)
        visits = [np.full((len(walk), 1, blocks.k), 1 / blocks.k)]
        for _ in range(max(self._ORDERS)):
            visits.append(visits[-1] @ walk)
        parts = [(visits[order] @ one_hot)[:, 0] for order in self._ORDERS]

        matrix = compute_laplacian(blocks.weights)
        values = np.linalg.eigvalsh(matrix)
        values = np.where(values > 1e-10 * values[:, -1:], values, 0)
        for size in self._SIZES:
            parts.append(np.pad(values[:, :size], ((0, 0), (max(size - blocks.k, 0), 0))))
        inverse = compute_pseudo_inverse(matrix)
        parts += [compute_histograms(inverse, size, -1, 1) for size in self._SIZES]
        return np.concatenate(parts, axis=1)

"""Graph2Vec and GL2Vec: Doc2Vec on documents of Weisfeiler-Lehman tokens.

Doc2Vec draws tokens and negatives at random, so karateclub's vectors change from call to call.
These minimise the expectation of the same loss, which has no noise: with c the subsampled counts
of a graph's tokens and p the noise distribution,

    - sum_w c[w] log sigmoid(g . u[w])  -  5 sum(c) sum_w p[w] log sigmoid(-g . u[w]).

Equal documents get equal vectors, so each distinct one is solved once.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from whyood.graphs.base import Embedder
from whyood.graphs.graph import ConceptGraph
from whyood.graphs.terms import Terms, find_largest, split_chunks, sum_terms
from whyood.graphs.tokens import count_edge_tokens, count_node_tokens

_NEGATIVES = 5
_SUBSAMPLING = 1e-4
_BATCH = 256
_STEPS = 4  # for each graph vector, in each epoch
_TRAINING_GRAPHS = 20_000


class _Doc2Vec(Embedder):
    def __init__(
        self,
        dimensions: int = 128,
        rounds: int = 2,
        epochs: int = 10,
        min_count: int = 5,
        max_tokens: int = 2048,
        seed: int = 42,
    ) -> None:
        self.dimensions = dimensions
        self.rounds = rounds
        self.epochs = epochs
        self.min_count = min_count
        self.max_tokens = max_tokens
        self.seed = seed

    @property
    def width(self) -> int:
        return self.dimensions

    def tokens(self, graphs: Sequence[ConceptGraph]) -> Terms:
        """Each graph's document, as counts of tokens."""
        raise NotImplementedError

    def _fit(self, graphs: Sequence[ConceptGraph]) -> None:
        random = np.random.default_rng(self.seed)
        if len(graphs) > _TRAINING_GRAPHS:
            graphs = [graphs[i] for i in random.choice(len(graphs), _TRAINING_GRAPHS, False).tolist()]
        keys, counts = sum_terms(graphs, self.tokens)
        kept = find_largest(counts, min(self.max_tokens, int((counts >= self.min_count).sum())))
        self.tokens_, counts = keys[kept], counts[kept]
        rarity = _SUBSAMPLING * counts.sum() / counts
        self.keep_ = np.minimum(1, np.sqrt(rarity) + rarity).astype(np.float32)
        self.noise_ = (counts**0.75 / (counts**0.75).sum()).astype(np.float32)

        parts = [self._make_documents(chunk) for _, chunk in split_chunks(graphs)]
        documents, index = _find_distinct(np.concatenate([shares for shares, _ in parts]))
        copies = np.bincount(index, np.concatenate([np.bincount(i) for _, i in parts]))
        repeats = (copies / copies.mean()).astype(np.float32)[:, None]

        words = random.standard_normal((len(kept), self.dimensions), dtype=np.float32)
        words /= self.dimensions**0.5
        vectors = np.zeros((len(documents), self.dimensions), dtype=np.float32)
        word_history, history = np.zeros_like(words), np.zeros_like(vectors)
        for _ in range(self.epochs * _STEPS):
            for start in range(0, len(documents), _BATCH):
                rows = slice(start, start + _BATCH)
                slope = self._compute_slope(documents[rows], vectors[rows], words)
                word_gradient = (slope * repeats[rows]).T @ vectors[rows]
                _descend(vectors[rows], slope @ words, history[rows])
                _descend(words, word_gradient, word_history)
        self.words_ = words

    def _fill(self, graphs: Sequence[ConceptGraph], out: np.ndarray) -> None:
        words = self.words_.astype(np.float64)  # in float32, rounding that depends on the batch would build up
        for rows, chunk in split_chunks(graphs):
            documents, index = self._make_documents(chunk)
            vectors = np.zeros((len(documents), self.dimensions))
            history = np.zeros_like(vectors)
            for _ in range(self.epochs * _STEPS):
                slope = self._compute_slope(documents, vectors, words)
                _descend(vectors, slope @ words, history)
            out[rows] = vectors[index]

    def _make_documents(self, graphs: Sequence[ConceptGraph]) -> tuple[np.ndarray, np.ndarray]:
        """The distinct documents as shares of known tokens, and which one each graph has."""
        counts = self.tokens(graphs).dense(len(graphs), self.tokens_)[:, :-1]
        counts, index = _find_distinct(counts.astype(np.float32))
        counts *= self.keep_
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12), index

    def _compute_slope(self, documents: np.ndarray, vectors: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The derivative of the loss by each product g . u[w]."""
        negatives = _NEGATIVES * documents.sum(axis=1, keepdims=True) * self.noise_
        return (documents + negatives) * expit(vectors @ words.T) - documents


class Graph2Vec(_Doc2Vec):
    """A learned vector that predicts the graph's Weisfeiler-Lehman tokens.

    Narayanan et al., 2017. Tokens start from degrees; weights and concept identity are ignored.
    """

    def tokens(self, graphs: Sequence[ConceptGraph]) -> Terms:
        """Count the tokens of each graph's nodes."""
        return count_node_tokens(graphs, self.rounds)


class GL2Vec(_Doc2Vec):
    """Graph2Vec on the line graph, whose nodes are the edges.

    Chen and Koga, 2019, also use edge features and append Graph2Vec's vector. As in karateclub,
    this does neither. A graph with no edges has the zero vector.
    """

    def tokens(self, graphs: Sequence[ConceptGraph]) -> Terms:
        """Count the tokens of each graph's edges."""
        return count_edge_tokens(graphs, self.rounds)


def _descend(values: np.ndarray, gradient: np.ndarray, history: np.ndarray) -> None:
    """One step of AdaGrad, in place."""
    history += gradient * gradient
    values -= 0.1 * gradient / np.sqrt(history + 1e-4)


def _find_distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order of first appearance, and which one each row is."""
    seen: dict[bytes, int] = {}
    index = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
    return rows[np.unique(index, return_index=True)[1]], index

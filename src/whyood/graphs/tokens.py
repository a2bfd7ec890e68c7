"""Weisfeiler-Lehman tokens: a hash of each node's neighbourhood, to a growing depth.

A node's next token hashes its own with the sum of its neighbours' hashes. A sum has no order, so
nothing is sorted and a whole batch is one matrix product, in 64-bit integers that wrap around.
"""

from collections.abc import Sequence

import numpy as np

from whyood.graphs.blocks import Blocks, batch_graphs
from whyood.graphs.graph import ConceptGraph
from whyood.graphs.terms import Terms


def count_node_tokens(graphs: Sequence[ConceptGraph], rounds: int) -> Terms:
    """Counts of the tokens of every node, isolated ones too, starting from degrees."""
    lone = Blocks(np.zeros((1, 1, 1)), n_nodes=1)
    lone_tokens = _refine(lone, lone.degrees, rounds)
    parts = []
    for rows, blocks in batch_graphs(graphs):
        parts.append(_make_terms(rows, _refine(blocks, blocks.degrees, rounds), 1))
        parts.append(_make_terms(rows, lone_tokens, blocks.isolated))
    return Terms.join(parts).merge()


def count_concept_tokens(graphs: Sequence[ConceptGraph], rounds: int) -> Terms:
    """The tokens of the concepts that are present, starting from which concept each is.

    Each round counts half as much as the one before, because it recurs less often.
    """
    parts = []
    for rows, blocks in batch_graphs(graphs):
        nodes = np.array([graphs[row].nodes for row in rows])
        tokens = _refine(blocks, nodes if nodes.size else blocks.degrees, rounds)
        amounts = 0.5 ** np.arange(rounds + 1)[:, None] * bool(nodes.size)
        parts.append(_make_terms(rows, tokens, amounts))
    return Terms.join(parts).merge()


def count_edge_tokens(graphs: Sequence[ConceptGraph], rounds: int) -> Terms:
    """Counts of the tokens of the line graph, whose nodes are the edges and self-loops.

    The line graph is never built: an edge's neighbours are the other edges at its two ends.
    """
    parts = []
    for rows, blocks in batch_graphs(graphs):
        edges = (blocks.looped > 0).astype(np.uint64)
        degrees = _sum_at_ends(edges)
        tokens = [_hash(degrees)]
        for _ in range(rounds):
            tokens.append(_hash_with_neighbours(tokens[-1], _sum_at_ends(_hash(tokens[-1]) * edges)))
        i, j = np.triu_indices(blocks.k)
        kept = (edges * degrees > 0)[:, None, i, j]
        parts.append(_make_terms(rows, np.stack(tokens, axis=1)[:, :, i, j], kept))
    return Terms.join(parts).merge()


def _sum_at_ends(values: np.ndarray) -> np.ndarray:
    """For each edge, the sum of `values` over the other edges that share a node with it."""
    others = values.sum(axis=2, keepdims=True) - values
    not_loop = 1 - np.eye(values.shape[1], dtype=np.uint64)
    return others + others.transpose(0, 2, 1) * not_loop


def _refine(blocks: Blocks, labels: np.ndarray, rounds: int) -> np.ndarray:
    """Tokens of shape (graphs, rounds + 1, k)."""
    near = (blocks.looped > 0).astype(np.uint64)
    tokens = [_hash(labels.astype(np.uint64))]
    for _ in range(rounds):
        tokens.append(_hash_with_neighbours(tokens[-1], (near @ _hash(tokens[-1])[:, :, None])[:, :, 0]))
    return np.stack(tokens, axis=1)


def _hash_with_neighbours(tokens: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    return _hash(tokens + _hash(neighbours))


def _hash(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 mixing function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _make_terms(rows: np.ndarray, tokens: np.ndarray, amounts: np.ndarray | int) -> Terms:
    """Terms for (graphs, rounds + 1, n) tokens, with runs of one token already added up."""
    keys = (tokens >> np.uint64(1)).astype(np.int64)
    owner, keys, values = np.broadcast_arrays(rows[:, None, None], keys, amounts)
    kept = values > 0
    owner, keys = owner[kept], keys[kept]
    starts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(owner, prepend=-1))
    values = np.add.reduceat(values[kept].astype(np.float64), starts)
    return Terms(owner[starts], keys[starts], values)

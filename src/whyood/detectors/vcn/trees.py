"""scikit-learn's fitted trees as plain arrays, which can be saved and run without pickle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_WALKS_AT_ONCE = 1 << 16


class Trees(NamedTuple):
    """The nodes of all trees, laid end to end. A leaf is its own child, so a walk that reaches one stays there."""

    roots: np.ndarray  # (trees,)
    children: np.ndarray  # (nodes, 2): for a value up to the threshold, and above it
    features: np.ndarray  # (nodes,)
    thresholds: np.ndarray  # (nodes,)
    values: np.ndarray  # (nodes, outputs)

    @classmethod
    def of(cls, estimators: Sequence[Any]) -> Trees:
        """Copy the nodes of scikit-learn's fitted trees."""
        trees = [estimator.tree_ for estimator in estimators]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        children = np.concatenate([np.stack([tree.children_left, tree.children_right], 1) for tree in trees])
        own = np.arange(len(children))[:, None]
        return cls(
            roots,
            np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).clip(min=0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value[:, 0] for tree in trees]).astype(np.float32),
        )

    def sum_leaves(self, rows: np.ndarray, groups: int = 1) -> np.ndarray:
        """Sum the leaves that each row reaches, as (rows, groups * outputs). Tree i counts in group i % `groups`."""
        step = max(1, _WALKS_AT_ONCE // len(self.roots))
        out = np.zeros((len(rows), groups * self.values.shape[1]))
        for start in range(0, len(rows), step):
            leaves = self._find_leaves(rows[start : start + step].astype(np.float32))
            values = self.values[leaves].reshape(len(leaves), -1, out.shape[1])
            out[start : start + step] = values.sum(axis=1, dtype=np.float64)
        return out

    def _find_leaves(self, rows: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, len(rows))
        owners = np.repeat(np.arange(len(rows)), len(self.roots))
        walking = np.arange(len(nodes))
        while len(walking):
            here = nodes[walking]
            above = rows[owners[walking], self.features[here]] > self.thresholds[here]
            nodes[walking] = there = self.children[here, above.view(np.uint8)]
            walking = walking[there > here]
        return nodes.reshape(len(rows), -1)

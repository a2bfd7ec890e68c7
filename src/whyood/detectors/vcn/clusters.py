"""The distinct kinds among embedded graphs.

One mean misjudges a set that mixes streets and kitchens. Many means do harm too: some living rooms hold a dining
table, and a mean of their own would make dining rooms normal. So only clusters that lie well apart are kept apart.
"""

import numpy as np

from whyood.detectors.numerics.clustering import assign_clusters

_MOST_CLUSTERS = 32
_LEAST_MEMBERS = 8
_LEAST_SHARE = 0.01
# Two clusters are distinct if the squared distance between their means is this many times their summed variances.
_SEPARATION = 1.1


def find_distinct_means(rows: np.ndarray, seed: int) -> np.ndarray:
    """Return the means (kinds, width) of small k-means clusters, after merging those that aren't distinct."""
    rows = rows.astype(np.float64)
    labels = assign_clusters(rows, min(_MOST_CLUSTERS, max(1, len(rows) // _LEAST_MEMBERS)), seed, rounds=20)
    groups = [rows[labels == label] for label in np.unique(labels)]
    sizes = np.array([len(group) for group in groups])
    sums = np.stack([group.sum(axis=0) for group in groups])
    squares = np.array([np.square(group).sum() for group in groups])
    while True:
        means = sums / sizes[:, None]
        variances = np.maximum(squares / sizes - np.square(means).sum(axis=1), 1e-12)
        gaps = compute_squared_distances(means, means) + np.diag(np.full(len(means), np.inf))
        separations = gaps / np.add.outer(variances, variances)
        if len(sizes) > 1 and sizes.min() < max(_LEAST_MEMBERS, _LEAST_SHARE * len(rows)):
            merged = sizes.argmin()
            kept = gaps[merged].argmin()
        elif separations.min() < _SEPARATION:
            kept, merged = np.unravel_index(separations.argmin(), gaps.shape)
        else:
            return means
        for totals in (sizes, sums, squares):
            totals[kept] += totals[merged]
        sizes, sums, squares = (np.delete(totals, merged, axis=0) for totals in (sizes, sums, squares))


def compute_squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the squared distances (rows, others), in float64."""
    rows, others = rows.astype(np.float64, copy=False), others.astype(np.float64, copy=False)
    return np.maximum(np.square(rows).sum(axis=1)[:, None] - 2 * rows @ others.T + np.square(others).sum(axis=1), 0)

"""K-means, for the detectors that look for kinds of normal image."""

import warnings

import numpy as np


def assign_clusters(rows: np.ndarray, count: int, seed: int, *, starts: int = 1, rounds: int = 300) -> np.ndarray:
    """Return each row's cluster, numbered without gaps. There are fewer than `count` where fewer rows differ."""
    # Imported here, so that scoring never waits for it.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=starts, max_iter=rounds, random_state=seed % 2**32).fit_predict(rows)
    return np.unique(clusters, return_inverse=True)[1]

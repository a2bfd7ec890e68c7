"""Finding the kinds of image in an unlabelled set, where it plainly has several."""

import warnings

import torch
from torch import Tensor

_COUNTS = (24, 16, 10, 7, 4, 3, 2)
_NEIGHBOURS = 10
_LEAST_AGREEMENT = 0.85
_LEAST_EACH = 20
_LEAST_SHARE = 0.25  # of an even one: a few foreign images must not become a kind
_DIRECTIONS = 32


def find_kinds(rows: Tensor, apart: Tensor, seed: int) -> Tensor:
    """The finest k-means clustering in which images and their nearest neighbours nearly always agree, or all 0.

    `rows` (N, D) have the distances `apart` (N, N), which are infinite within a group. A border drawn through
    one kind would make the images on it look unusual, which costs more than a border missed.
    """
    counts = [count for count in _COUNTS if count * _LEAST_EACH <= len(rows)]
    if counts:
        # Imported here, so that scoring never waits for it.
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.utils.extmath import randomized_svd

        nearest = apart.topk(_NEIGHBOURS, largest=False).indices
        directions, lengths, _ = randomized_svd(rows.numpy(), _DIRECTIONS, n_iter=3, random_state=seed % 2**32)
    for count in counts:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than k
            found = KMeans(count, n_init=2, random_state=seed % 2**32).fit_predict(directions * lengths)
        kinds = torch.from_numpy(found).unique(return_inverse=True)[1]
        shares = kinds.bincount() / len(kinds)
        chance = float(shares.square().sum())
        agreed = float((kinds[nearest] == kinds[:, None]).float().mean())
        if agreed - chance > _LEAST_AGREEMENT * (1 - chance) and shares.min() * count >= _LEAST_SHARE:
            return kinds
    return torch.zeros(len(rows), dtype=torch.int64)

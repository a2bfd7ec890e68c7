"""Finding the kinds of image in an unlabelled set, where it plainly has several."""

import torch
from torch import Tensor

from whyood.detectors.auto.settings import AutoSettings
from whyood.detectors.numerics.clustering import assign_clusters


def find_kinds(rows: Tensor, apart: Tensor, constants: AutoSettings) -> Tensor:
    """Return the finest k-means clustering in which images and their neighbours nearly always agree, or all 0.

    `rows` (N, D) have the distances `apart` (N, N), which are infinite within a group. A border drawn through
    one kind would make the images on it look unusual, which costs more than a border missed.
    """
    counts = [count for count in constants.cluster_counts if count * constants.least_per_cluster <= len(rows)]
    if counts:
        # Imported here, so that scoring never waits for it.
        from sklearn.utils.extmath import randomized_svd

        nearest = apart.topk(constants.neighbours, largest=False).indices
        directions, lengths, _ = randomized_svd(rows.numpy(), constants.cluster_directions, n_iter=3, random_state=0)
    for count in counts:
        kinds = torch.from_numpy(assign_clusters(directions * lengths, count, 0, starts=2))
        shares = kinds.bincount() / len(kinds)
        chance = float(shares.square().sum())
        agreed = float((kinds[nearest] == kinds[:, None]).float().mean())
        if (
            agreed - chance > constants.cluster_agreement * (1 - chance)
            and shares.min() * count >= constants.least_cluster_share
        ):
            return kinds
    return torch.zeros(len(rows), dtype=torch.int64)

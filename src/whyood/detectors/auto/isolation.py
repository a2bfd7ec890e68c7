"""A first guess at the foreign images in an uncleaned set, which works even where they form a small cluster."""

import numpy as np
import torch
from torch.nn.functional import normalize

from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.auto.votes import compute_squared_distances
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.signals.signals import Need
from whyood.signals.store import Store


def score_isolation(data: Store, seed: int = 0, constants: AutoSettings = DESIGNED) -> np.ndarray:
    """Score each image by how far it is from most others, and higher still if it is close to a few.

    It is 1.5 times the distance within which 7% of the set lies, less half that to the 4th nearest image, less
    the median of its class. Fit without the highest, so that foreign images of one kind don't vouch for each other.
    """
    data = data.only(Need.FEATURES)
    others = normalize(sample_rows(data, constants.most_isolation_rows, seed).gather("features"))
    parts = []
    for batch in data.batches():
        distances = compute_squared_distances(normalize(batch.require("features")), others)
        nearest = distances.topk(max(1, round(constants.foreign_share * len(others))), largest=False).values.sqrt()
        far, near = nearest[:, -1], nearest[:, : constants.isolation_neighbour].amax(1)
        parts.append(constants.isolation_far_weight * far - constants.isolation_near_weight * near)
    scores = torch.cat(parts)
    if data.signals.labels is not None:
        labels = data.gather("labels")
        for rows in labels.argsort().split(labels.unique(return_counts=True)[1].tolist()):
            scores[rows] -= scores[rows].median()
    return scores.double().numpy()

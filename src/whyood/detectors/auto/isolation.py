"""A first guess at the foreign images in an uncleaned set, which a clump of them can't fool."""

import numpy as np
import torch
from torch.nn.functional import normalize

from whyood.detectors.auto.votes import squared_distances
from whyood.detectors.numerics.neighbours import sample
from whyood.signals.signals import Need
from whyood.signals.store import Store

_CLUMP = 0.07  # of the set: a smaller one is taken for foreign
_NEAR = 4
_MOST_COMPARED = 2000


def isolation(data: Store, seed: int = 0) -> np.ndarray:
    """Higher for an image that is far from most others, and more so if it is close to a few.

    It is 1.5 times the distance within which 7% of the set lies, less half that to the 4th nearest image, less
    the median of its class. Fit without the highest, so that foreign images of one kind don't vouch for each other.
    """
    data = data.only(Need.FEATURES)
    others = normalize(sample(data, _MOST_COMPARED, seed).gather("features"))
    parts = []
    for batch in data.batches():
        distances = squared_distances(normalize(batch.require("features")), others)
        nearest = distances.topk(max(1, round(_CLUMP * len(others))), largest=False).values.sqrt()
        parts.append(1.5 * nearest[:, -1] - 0.5 * nearest[:, :_NEAR].amax(1))
    scores = torch.cat(parts)
    if data.signals.labels is not None:
        labels = data.gather("labels")
        for rows in labels.argsort().split(labels.unique(return_counts=True)[1].tolist()):
            scores[rows] -= scores[rows].median()
    return scores.double().numpy()

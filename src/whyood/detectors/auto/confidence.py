"""How little a classifier makes of an image, from the input and the output of its last layer."""

import torch
from torch import Tensor


def measure_doubt(features: Tensor, logits: Tensor, mean: Tensor) -> Tensor:
    """Return three measures (N, 3), each higher for an image that the classifier doesn't know.

    They are the top logit's lead over the mean logit, negated; the same for each unit of distance from the `mean`
    features, after Liu and Qin's fDBD; and the features' sum, negated, since ReLUs answer weakly to the unknown.
    """
    shortfall = logits.mean(1) - logits.amax(1)
    return torch.stack([shortfall, shortfall / (features - mean).norm(dim=1).clamp_min(1e-12), -features.sum(1)], 1)

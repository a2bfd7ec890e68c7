"""Normal patches as a mixture: each is one of a few hundred prototypes, plus Gaussian noise that all share."""

import torch
from torch import Tensor

from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.numerics.ordering import find_largest
from whyood.detectors.statistics import Moments

_ROUNDS = 3
_PATCHES_EACH = 32
_LEAST_MEMBERS = 3
_SHRINKAGE = 0.1


def fit_prototypes(patches: Tensor, most: int) -> Gaussians:
    """Fit prototypes to shuffled patches (N, D) by a few rounds of k-means. A stray patch gets none of its own."""
    prototypes = patches[: max(1, min(most, len(patches) // _PATCHES_EACH))]
    for _ in range(_ROUNDS):
        members = _find_nearest(patches, prototypes)
        counts = members.bincount(minlength=len(prototypes))
        means = torch.zeros_like(prototypes).index_add_(0, members, patches) / counts.clamp_min(1)[:, None]
        prototypes = means[counts >= min(_LEAST_MEMBERS, int(counts.max()))]
    return Gaussians.of(*Moments().update(patches, members).compute(), _SHRINKAGE).to(torch.float32)


def _find_nearest(patches: Tensor, prototypes: Tensor) -> Tensor:
    bias = prototypes.square().sum(1) / -2
    return torch.cat([find_largest(apply_linear(part, prototypes, bias)) for part in patches.split(2048)])

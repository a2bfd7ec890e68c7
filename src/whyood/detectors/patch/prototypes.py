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


class Prototypes:
    """Shuffled `patches` (N, D), clustered around at most `most` prototypes by a few rounds of k-means.

    Each patch is in one of the numbered `parts` (N,), which can be left out without clustering again.
    """

    def __init__(self, patches: Tensor, parts: Tensor, most: int) -> None:
        members = _cluster(patches, most).unique(return_inverse=True)[1]
        self._clusters, self._covariance = Moments().update(patches, members).compute()
        self._offsets, self._members, self._parts = patches - self._clusters.means.float()[members], members, parts

    def fit(self, without: int | None = None) -> Gaussians:
        """Return the mixture of all the patches, or of those that are not in the part `without`."""
        clusters, covariance = self._clusters, self._covariance
        rows = torch.zeros(0) if without is None else (self._parts == without).nonzero()[:, 0]
        if 0 < len(rows) < len(self._parts):
            offsets, members = self._offsets[rows].double(), self._members[rows]
            counts = clusters.counts - members.bincount(minlength=len(clusters.counts))
            shifts = torch.zeros_like(clusters.means).index_add_(0, members, offsets) / -counts.clamp_min(1)[:, None]
            scatter = covariance * len(self._parts) - offsets.T @ offsets - (shifts.T * counts) @ shifts
            covariance = scatter / counts.sum()
            # A cluster that is mostly this part's own would not have formed without it.
            kept = (counts >= (clusters.counts / 2).clamp_max(counts.max())) & (counts > 0)
            clusters = type(clusters)(clusters.classes[kept], counts[kept], (clusters.means + shifts)[kept])
        return Gaussians.of(clusters, covariance, _SHRINKAGE).to(torch.float32)


def _cluster(patches: Tensor, most: int) -> Tensor:
    """Return each patch's cluster. A stray patch gets none of its own."""
    prototypes = patches[: max(1, min(most, len(patches) // _PATCHES_EACH))]
    for _ in range(_ROUNDS):
        members = _find_nearest(patches, prototypes)
        counts = members.bincount(minlength=len(prototypes))
        means = torch.zeros_like(prototypes).index_add_(0, members, patches) / counts.clamp_min(1)[:, None]
        prototypes = means[counts >= min(_LEAST_MEMBERS, int(counts.max()))]
    return members


def _find_nearest(patches: Tensor, prototypes: Tensor) -> Tensor:
    bias = prototypes.square().sum(1) / -2
    return torch.cat([find_largest(apply_linear(part, prototypes, bias)) for part in patches.split(2048)])

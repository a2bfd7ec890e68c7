"""The RMDS detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.baselines.mds import MDS
from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.statistics import ClassMeans
from whyood.errors import UnsuitedError


@dataclass
class RMDS(MDS):
    """Mahalanobis distance to the nearest class, less the distance to all normal images as one.

    score = min_c d²_c − d²_0. d²_c is as in `MDS`; d²_0 is measured from the overall mean, under that Σ plus
    the covariance of the class means. The two differ only within the span of the K class means, so
    features (N, D) are projected there, and nothing large is left to cancel.
    Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD Detection", 2021.

    Args:
        shrinkage: How far the covariance is moved towards a multiple of the identity, from 0 to 1. By default it is
            estimated.
    """

    evidence = "fits no one class better than it fits the normal images as a whole"

    def _fit_gaussians(self, classes: ClassMeans, covariance: Tensor) -> Gaussians:
        if len(classes.counts) < 2:
            raise UnsuitedError("needs images of at least two classes")
        centre, whitener, means = super()._fit_gaussians(classes, covariance)
        shares = classes.counts / classes.counts.sum()
        axes, spreads, _ = torch.linalg.svd(means.T * shares.sqrt(), full_matrices=False)
        self.background_ = (1 + spreads.square()).rsqrt()
        return Gaussians(centre, axes.T @ whitener, means @ axes)

    def _measure_distance(self, gaussians: Gaussians, whitened: Tensor) -> Tensor:
        background = (whitened * self.background_.to(whitened)).norm(dim=1).double().square()
        return gaussians.nearest(whitened) - background

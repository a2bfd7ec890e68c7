"""The MDS detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.gaussians import FLOAT32_SHRINKAGE, Gaussians
from whyood.detectors.statistics import ClassMeans, Moments, accumulate
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class MDS(Detector):
    """Mahalanobis distance to the nearest class mean.

    score = min_c (h − μ_c)ᵀ Σ⁻¹ (h − μ_c), for features h (N, D). Σ is the covariance within classes, moved
    towards a multiple of the identity by `shrinkage`: estimated by default, and 0 for the paper's formula.
    Lee et al., "A Simple Unified Framework for Detecting Out-of-Distribution Samples and Adversarial
    Attacks", 2018.

    Args:
        shrinkage: How far the covariance is moved towards a multiple of the identity, from 0 to 1. By default it is
            estimated.

    Example:
        >>> scores = MDS().fit(features=normal, labels=labels).score(features=new)
    """

    shrinkage: float | None = None

    needs = Need.FEATURES | Need.LABELS
    scoring_needs = Need.FEATURES
    left_out_up_to = 1024
    evidence = "far from every known class, given how normal images vary"

    def _check_settings(self) -> None:
        self._require(self.shrinkage is None or 0 <= self.shrinkage <= 1, "shrinkage must be from 0 to 1")

    def _fit(self, data: Store) -> None:
        # Without enough shrinkage, float32 rounding would pass for variance.
        exact = self.shrinkage is not None and self.shrinkage < FLOAT32_SHRINKAGE
        dtype = torch.float64 if exact else torch.float32
        batches = ((self._prepare_rows(batch).to(dtype), batch.labels) for batch in data.only(Need.FEATURES).batches())
        moments = accumulate(Moments, batches, self.context.workers)
        self.gaussians_ = tuple(self._fit_gaussians(*moments.compute()).to(dtype))

    def _score(self, signals: Signals) -> Tensor:
        gaussians = Gaussians(*self.gaussians_)
        return self._measure_distance(gaussians, gaussians.whiten(self._prepare_rows(signals)))

    def _prepare_rows(self, signals: Signals) -> Tensor:
        return signals.require("features")

    def _fit_gaussians(self, classes: ClassMeans, covariance: Tensor) -> Gaussians:
        return Gaussians.of(classes, covariance, self.shrinkage)

    def _measure_distance(self, gaussians: Gaussians, whitened: Tensor) -> Tensor:
        return gaussians.nearest(whitened)

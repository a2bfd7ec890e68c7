"""One Gaussian a class, all with one shrunk covariance, and distances under them."""

from typing import NamedTuple

import torch
from torch import Tensor

from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.numerics.ordering import find_largest
from whyood.detectors.statistics import ClassMeans

# Rounding in float32 products stays well below this share of the mean variance.
FLOAT32_SHRINKAGE = 1e-4
_LEAST_SHRINKAGE = 1e-12


class Gaussians(NamedTuple):
    """Class means in a whitened space, where Mahalanobis distance is Euclidean distance.

    A row h maps to (h − `centre`)·`whitener`ᵀ.

    `centre` is (D,), `whitener` (R, D), and `means` (K, R) are the class means in that space. Save it in a
    detector as `tuple(gaussians)`.
    """

    centre: Tensor
    whitener: Tensor
    means: Tensor

    @classmethod
    def of(cls, classes: ClassMeans, covariance: Tensor, shrinkage: float | None = None) -> Gaussians:
        """Fit to the result of `Moments.compute()`, in float64, with Σ = (1 − ρ)·covariance + ρ·(mean variance)·I.

        ρ is `shrinkage`, or else estimated. Being relative to the variance, it leaves distances the same
        at any scale of the features.
        """
        # A float32 centre is the same point in either precision.
        centre = classes.overall.float().double()
        if shrinkage is None:
            shrinkage = estimate_shrinkage(covariance, int(classes.counts.sum()) - len(classes.counts))
        variance, size = float(covariance.diagonal().mean()), float(classes.means.square().mean())
        if variance <= 1e-13 * size:  # no spread but rounding, so no shape to learn
            shrinkage, variance = 1.0, float((classes.means - centre).square().mean()) or size or 1.0
        identity = torch.eye(len(covariance), dtype=torch.float64)
        shrinkage = max(shrinkage, _LEAST_SHRINKAGE)
        while True:
            factor, failed = torch.linalg.cholesky_ex(covariance.lerp(variance * identity, shrinkage))
            if not failed or shrinkage == 1:
                break
            shrinkage = min(1.0, 10 * shrinkage)
        whitener = torch.linalg.solve_triangular(factor, identity, upper=False).contiguous()
        return cls(centre, whitener, (classes.means - centre) @ whitener.T)

    def to(self, dtype: torch.dtype) -> Gaussians:
        """Return a copy in another precision."""
        return Gaussians(*(part.to(dtype) for part in self))

    def whiten(self, rows: Tensor) -> Tensor:
        """Map rows (N, D) to the whitened space."""
        return apply_linear(rows.to(self.centre.dtype) - self.centre, self.whitener)

    def nearest(self, whitened: Tensor) -> Tensor:
        """Each whitened row's squared distance to the nearest class mean, in float64.

        One product finds the class. The distance is then taken from the difference, which cancels nothing.
        """
        closeness = apply_linear(whitened, self.means, self.means.square().sum(1) / -2)
        gaps = self.means.index_select(0, find_largest(closeness)).sub_(whitened)
        return gaps.norm(dim=1).double().square()


def estimate_shrinkage(covariance: Tensor, freedom: int) -> float:
    """Oracle approximating shrinkage: much with few rows for the width, and little with many.

    Chen et al., "Shrinkage Algorithms for MMSE Covariance Estimation", 2010.
    """
    squares, trace = float(covariance.square().sum()), float(covariance.trace())
    spread = (freedom + 1) * (squares - trace**2 / len(covariance))
    return min(1.0, max(FLOAT32_SHRINKAGE, (squares + trace**2) / spread)) if spread > 0 else 1.0

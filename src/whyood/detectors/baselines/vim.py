"""The ViM detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.statistics import Means, Moments, accumulate
from whyood.errors import UnsuitedError
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class ViM(Detector):
    """Energy, plus the part of the features that lies outside the normal images' main subspace.

    score = α‖Qᵀ(h − o)‖₂ − LSE(W·h + b), for features h (N, D), with o = −W⁺b. Q (D, D − d) holds all but the d
    leading eigenvectors of the second moment of h − o. α = |mean top logit| / mean ‖Qᵀ(h − o)‖₂. By default d is
    half of D or of the number of images, and at most 1,000.
    Wang et al., "ViM: Out-Of-Distribution with Virtual-logit Matching", 2022.

    Args:
        d: The number of dimensions in the main subspace.
    """

    d: int | None = None

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    evidence = "it has features that normal images lack, or little evidence for any known class"

    def _check_settings(self) -> None:
        self._require(self.d is None or self.d >= 1, "d must be 1 or more")

    def _fit(self, data: Store) -> None:
        batches = ((batch.require("features"),) for batch in data.batches())
        classes, covariance = accumulate(Moments, batches, self.context.workers).compute()
        weight, bias = self.head.weight.double(), self.head.bias.double()
        # A softmax head's rows often sum to zero but for rounding, which must not count as a direction.
        noise = max(weight.shape) * torch.finfo(torch.float32).eps
        origin = -torch.linalg.lstsq(weight, bias[:, None], rcond=noise, driver="gelsd").solution[:, 0]
        offset = classes.overall - origin
        values, vectors = torch.linalg.eigh(covariance.addr(offset, offset))
        # Smaller eigenvalues are rounding: of the covariance's float32 products, or of the features themselves.
        rank = int((values > 1e-7 * covariance.norm() + 1e-13 * values[-1]).sum())
        self.residual_ = (
            vectors[:, : len(values) - self._choose_dimensions(rank, len(values), len(data))].T.float().contiguous()
        )
        self.origin_ = origin.float()

        totals = Means()
        for batch in data.batches():
            residuals, logits = self._compute_parts(batch)
            totals.update(torch.stack([residuals, logits.amax(1)], 1).double())
        residual, top = totals.compute().overall.tolist()
        # A negative α, from a model whose logits are all negative, would reverse the residual's meaning.
        self.alpha_ = abs(top) / residual

    def _choose_dimensions(self, rank: int, width: int, count: int) -> int:
        """Choose d. It must be below the `rank` of the normal images, or they would leave no residual to set α by."""
        if rank < 2:
            raise UnsuitedError("needs features that vary from image to image")
        if self.d is None:
            d = min(width // 2, count // 2, 1000)
            return d if d < rank else rank // 2
        if self.d >= rank:
            raise UnsuitedError(f"needs d below {rank}, the dimensions that the normal images span, not {self.d}")
        return self.d

    def _score(self, signals: Signals) -> Tensor:
        residuals, logits = self._compute_parts(signals)
        return self.alpha_ * residuals.double() - log_sum_exp(logits)

    def _compute_parts(self, signals: Signals) -> tuple[Tensor, Tensor]:
        features = signals.require("features")
        return apply_linear(features - self.origin_, self.residual_).norm(dim=1), self.head(features)

"""The ASH detector."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from whyood.detectors.baselines._shaping import compute_gain, compute_scaled_energy, count_kept
from whyood.detectors.baselines.scale import SCALE
from whyood.detectors.numerics.ordering import sort_rows
from whyood.signals.signals import Signals


@dataclass
class ASH(SCALE):
    """Energy after zeroing all but each image's strongest features.

    Of features h ≥ 0 (N, D), the n above the image's own percentile are kept; s₁ sums all and s₂ those kept.
    Variant p leaves them as they are, b sets each to s₁/n, and s multiplies them by exp(s₁/s₂). Then
    score = −LSE(W·h + b). Values that tie for the last places share them equally.
    Djurisic et al., "Extremely Simple Activation Shaping for Out-of-Distribution Detection", 2023.

    Args:
        percentile: The percentage of each image's features that is zeroed.
        variant: "b", "p" or "s".
    """

    percentile: float = 90.0
    variant: Literal["b", "p", "s"] = "b"

    evidence = "its strongest features give little evidence for any known class"

    def _score(self, signals: Signals) -> Tensor:
        features = signals.require("features")
        count = count_kept(features.shape[1], self.percentile)
        strongest = sort_rows(features)[:, -count:]
        shares, total = _compute_kept_shares(features, strongest), features.sum(1)
        if self.variant == "b":
            return compute_scaled_energy(self.head, shares, total / count)
        factors = compute_gain(total, strongest.sum(1)) if self.variant == "s" else torch.ones_like(total)
        return compute_scaled_energy(self.head, shares.mul_(features), factors)


def _compute_kept_shares(features: Tensor, strongest: Tensor) -> Tensor:
    """Return how much of each feature is kept: 1 above the least of the `strongest`, 0 below, and a share at it."""
    least = strongest[:, :1]
    above, level = torch.empty_like(features), torch.empty_like(features)
    torch.gt(features, least, out=above)
    torch.eq(features, least, out=level)
    left = strongest.shape[1] - above.sum(1, keepdim=True)
    return above.addcmul_(level, left / level.sum(1, keepdim=True))

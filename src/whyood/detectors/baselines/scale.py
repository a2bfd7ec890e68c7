"""The SCALE detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.baselines._shaping import (
    compute_gain,
    compute_scaled_energy,
    count_kept,
    require_unsigned,
)
from whyood.detectors.numerics.ordering import sort_rows
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class SCALE(Detector):
    """Energy after scaling the features by how widely their activation is spread.

    score = −LSE(W·h·exp(s₁/s₂) + b), for features h ≥ 0 (N, D). s₁ is the sum of h, and s₂ the sum of its values
    above the image's own percentile.
    Xu et al., "Scaling for Training Time and Post-hoc Out-of-distribution Detection Enhancement", 2024.

    Args:
        percentile: The percentile above which features count in s₂.
    """

    percentile: float = 85.0

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "little evidence for any known class, or activation packed into few features"

    def _check_settings(self) -> None:
        self._require(
            self.percentile == 0 or 1 <= self.percentile < 100, "percentile must be 0, or from 1 to below 100"
        )

    def _fit(self, data: Store) -> None:
        require_unsigned(data)

    def _score(self, signals: Signals) -> Tensor:
        features = signals.require("features")
        strongest = sort_rows(features)[:, -count_kept(features.shape[1], self.percentile) :]
        return compute_scaled_energy(self.head, features, compute_gain(features.sum(1), strongest.sum(1)))

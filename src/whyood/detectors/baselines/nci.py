"""The NCI detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.statistics import compute_mean_features
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class NCI(Detector):
    """Alignment of the centred features with the predicted class's weights, negated.

    score = −⟨W_ŷ, h − m⟩/‖h − m‖₂ − α‖h‖₁, for features h (N, D) with mean m on normal images.
    Liu and Qin, "Detecting Out-of-Distribution Through the Lens of Neural Collapse", 2025.

    Args:
        alpha: α, the weight of the features' size.
    """

    alpha: float = 1e-4

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "its features are weak, or point away from its predicted class"

    def _check_settings(self) -> None:
        self._require(self.alpha >= 0, "alpha must be 0 or more")

    def _fit(self, data: Store) -> None:
        self.mean_ = compute_mean_features(data)

    def _score(self, signals: Signals) -> Tensor:
        features = signals.require("features")
        weights = self.head.weight.index_select(0, predict_classes(self.head(features)))
        centred = features - self.mean_
        alignment = (weights * centred).sum(1).double() / centred.norm(dim=1).clamp_min(1e-12)
        return -alignment - self.alpha * features.abs().sum(1)

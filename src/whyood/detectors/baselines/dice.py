"""The DICE detector."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.statistics import compute_mean_features
from whyood.errors import UnsuitedError
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class DICE(Detector):
    """Energy from only the head's weights that contribute most on normal images.

    score = −LSE((M⊙W)·h + b), for features h (N, D). M (K, D) keeps the weights whose contribution W_cj·m_j, with
    m the mean feature, is above a percentile of the whole matrix.
    Sun and Li, "DICE: Leveraging Sparsification for Out-of-Distribution Detection", 2022.

    Args:
        percentile: The percentage of the weights that is dropped.
    """

    percentile: float = 90.0

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "it lacks the features that the known classes rely on most"

    def _check_settings(self) -> None:
        self._require(
            self.percentile == 0 or 1 <= self.percentile < 100, "percentile must be 0, or from 1 to below 100"
        )

    def _fit(self, data: Store) -> None:
        contributions = self.head.weight * compute_mean_features(data)
        strong = contributions > float(np.percentile(contributions.numpy(), self.percentile))
        if not strong.any():
            raise UnsuitedError("would drop every weight of the head: lower percentile")
        self.weight_ = self.head.weight * strong

    def _score(self, signals: Signals) -> Tensor:
        return -log_sum_exp(apply_linear(signals.require("features"), self.weight_, self.head.bias))

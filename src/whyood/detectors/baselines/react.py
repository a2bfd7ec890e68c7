"""The ReAct detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.statistics import Percentile, accumulate
from whyood.errors import UnsuitedError
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class ReAct(Detector):
    """Energy after capping unusually large features.

    score = −LSE(W·min(h, τ) + b), for features h (N, D). τ is a percentile of all normal images' values of h,
    which streams, and is found to within 0.05%.
    Sun et al., "ReAct: Out-of-distribution Detection With Rectified Activations", 2021.

    Args:
        percentile: The percentile that sets τ.
    """

    percentile: float = 90.0

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "little evidence for any known class, once its most extreme features are capped"

    def _check_settings(self) -> None:
        self._require(1 <= self.percentile <= 100, "percentile must be from 1 to 100")

    def _fit(self, data: Store) -> None:
        batches = ((batch.require("features"),) for batch in data.batches())
        values = accumulate(Percentile, batches, self.context.workers)
        self.cap_ = values.compute(self.percentile)
        if self.cap_ == values.compute(0):
            raise UnsuitedError(f"would cap every feature at {self.cap_:g}, their least value: raise percentile")

    def _score(self, signals: Signals) -> Tensor:
        return -log_sum_exp(self.head(signals.require("features").clamp_max(self.cap_)))

"""The Energy detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.signals.signals import Need, Signals


@dataclass
class Energy(Detector):
    """The logits' free energy: a soft maximum, negated.

    score = −T·log Σ_c exp(z_c/T), for logits z (N, K).
    Liu et al., "Energy-based Out-of-distribution Detection", 2020.

    Args:
        temperature: T, which divides the logits.
    """

    temperature: float = 1.0

    needs = Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "the model finds little evidence for any known class"

    def _check_settings(self) -> None:
        self._require(self.temperature > 0, "temperature must be above 0")

    def _score(self, signals: Signals) -> Tensor:
        logits = signals.require("logits")
        # A high temperature multiplies the rounding of the sum.
        return log_sum_exp(logits.double() if self.temperature > 10 else logits, self.temperature).neg_()

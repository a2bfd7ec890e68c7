"""The MSP detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import compute_top_probability
from whyood.signals.signals import Need, Signals


@dataclass
class MSP(Detector):
    """The top class's probability, negated.

    score = −max_c softmax(z/T)_c, for logits z (N, K).
    Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples in Neural
    Networks", 2017.

    Args:
        temperature: T, which divides the logits.
    """

    temperature: float = 1.0

    needs = Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "the model is unsure which class it is"

    def _check_settings(self) -> None:
        self._require(self.temperature > 0, "temperature must be above 0")

    def _score(self, signals: Signals) -> Tensor:
        logits = signals.require("logits")
        # A high temperature crowds the probabilities around 1/K, closer than float32 can tell apart.
        return compute_top_probability(logits.double() if self.temperature > 10 else logits, self.temperature).neg_()

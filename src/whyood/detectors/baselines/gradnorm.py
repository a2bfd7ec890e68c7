"""The GradNorm detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.signals.signals import Need, Signals


@dataclass
class GradNorm(Detector):
    """The size of the gradient that would make the prediction uniform, negated.

    score = −‖h‖₁·Σ_c |K·q_c − 1|/T, for features h (N, D) and q = softmax(z/T) (N, K). That is the L1 norm of
    the gradient of −Σ_c log q_c with respect to the head's weight, with no backward pass.
    Huang et al., "On the Importance of Gradients for Detecting Distributional Shifts in the Wild", 2021.

    Args:
        temperature: T, which divides the logits.
    """

    temperature: float = 1.0

    needs = Need.FEATURES | Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "its features are weak, or its prediction is spread over the classes"

    def _check_settings(self) -> None:
        self._require(self.temperature > 0, "temperature must be above 0")

    def _score(self, signals: Signals) -> Tensor:
        logits = signals.require("logits")
        shares = (logits.double() / self.temperature).softmax(1)
        unevenness = (shares.shape[1] * shares - 1).abs().sum(1)
        return signals.require("features").abs().sum(1).double() * unevenness / -self.temperature

"""The MaxLogit detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.signals.signals import Need, Signals


@dataclass
class MaxLogit(Detector):
    """The largest logit, negated.

    score = −max_c z_c, for logits z (N, K).
    Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", 2022.
    """

    needs = Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "no known class fits it well"

    def _score(self, signals: Signals) -> Tensor:
        return -signals.require("logits").amax(1)

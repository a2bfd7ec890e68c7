"""The GEN detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.numerics.ordering import sort_rows
from whyood.signals.signals import Need, Signals


@dataclass
class GEN(Detector):
    """Generalised entropy of the likeliest classes.

    score = Σ (q_c·(1 − q_c))^γ over the m largest of q = softmax(z) (N, K), or all K where there are fewer.
    It is computed from logarithms, since with a small γ even the tiniest probabilities count.
    Liu et al., "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", 2023.

    Args:
        gamma: γ, the exponent.
        m: How many of the likeliest classes count.
    """

    gamma: float = 0.1
    m: int = 100

    needs = Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "the model's belief is spread over several classes"

    def _check_settings(self) -> None:
        self._require(self.gamma > 0, "gamma must be above 0")
        self._require(self.m >= 1, "m must be 1 or more")

    def _score(self, signals: Signals) -> Tensor:
        ordered = sort_rows(signals.require("logits"))
        top, others = ordered[:, -1], ordered[:, :-1]
        # 1 − q would round to 0 for the top class, so its term comes from its log-odds.
        margin = top - log_sum_exp(others)
        surprise = (-margin).exp().log1p()
        logs = others[:, max(0, ordered.shape[1] - self.m) :] - top[:, None] - surprise.float()[:, None]
        terms = (self.gamma * (logs + (1 - logs.exp()).log())).exp()
        return (-self.gamma * (margin + 2 * surprise)).exp() + terms.sum(1)

"""The SHE detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.statistics import Means
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class SHE(Detector):
    """Inner product with the predicted class's stored pattern, negated.

    score = −⟨h, S_ŷ⟩, for features h (N, D). S_c is the mean feature of the correctly classified normal images of
    class c, or of all of them where none is. ŷ is the top class among those fitted.
    Zhang et al., "Out-of-Distribution Detection based on In-Distribution Data Patterns Memorization with
    Modern Hopfield Energy", 2023.
    """

    needs = Need.FEATURES | Need.LOGITS | Need.LABELS
    scoring_needs = Need.FEATURES | Need.LOGITS
    left_out_up_to = math.inf
    evidence = "it shows the typical features of its predicted class only weakly"

    def _fit(self, data: Store) -> None:
        # Class c's correct images are counted under 2c, and its others under 2c + 1.
        means = Means()
        for batch in data.batches():
            labels = batch.require("labels")
            means.update(batch.require("features"), 2 * labels + (predict_classes(batch.require("logits")) != labels))
        groups, _, patterns = means.compute()
        self.classes_, sizes = (groups // 2).unique_consecutive(return_counts=True)
        self.patterns_ = patterns[sizes.cumsum(0) - sizes].float()

    def _score(self, signals: Signals) -> Tensor:
        features, indices = signals.require("features"), predict_classes(signals.require("logits"), self.classes_)
        return -(self.patterns_[indices] * features).sum(1)

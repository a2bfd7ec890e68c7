"""The KLM detector."""

import math
from dataclasses import dataclass

from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.statistics import Means
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

# Probabilities are floored here, far below any that counts and above float32's slow subnormal numbers.
_LEAST_LOG = -70.0


@dataclass
class KLM(Detector):
    """KL divergence from the prediction to the nearest typical prediction.

    score = min_c KL(q ‖ d_c), for q = softmax(z) (N, K). d_c is the mean q of the normal images that are
    predicted as c; a class that is never predicted has none.
    Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", 2022.
    """

    needs = Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "its class probabilities are unlike those typical of any class"

    def _fit(self, data: Store) -> None:
        templates = Means()
        for batch in data.batches():
            logits = batch.require("logits")
            templates.update(logits.softmax(1), predict_classes(logits))
        self.log_templates_ = templates.compute().means.log().clamp_min(_LEAST_LOG).float()

    def _score(self, signals: Signals) -> Tensor:
        logs = signals.require("logits").log_softmax(1).clamp_min_(_LEAST_LOG)
        shares = logs.exp()
        return (shares * logs).sum(1).double() - apply_linear(shares, self.log_templates_).amax(1)

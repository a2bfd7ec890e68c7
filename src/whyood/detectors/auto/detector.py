from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.base import Detector
from whyood.detectors.fusion import Fusion
from whyood.detectors.neighbours import sample
from whyood.models.signals import Need, Signals
from whyood.models.store import Store

_REASONS = ("unlike any normal image as a whole", "between the known classes")


@dataclass
class Auto(Detector):
    """Distance to the nearest normal images, and the top logit. With `local` false, no inner layer is read."""

    local: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS

    def _fit(self, data: Store) -> None:
        data = sample(data, 10_000, self.context.seed)
        rest, held = data.split(0.25, self.context.seed)
        self.logits_ = data.signals.logits is not None and data.signals.logits.shape[1] > 1
        self.bank_ = normalize(rest.gather("features"))
        self.fusion_ = Fusion.fit(self._columns((held if len(held) else rest).take(slice(None)))).state()
        self.bank_ = normalize(data.gather("features"))

    def _columns(self, signals: Signals) -> np.ndarray:
        similar = normalize(signals.require("features").double()) @ self.bank_.double().T
        near = 1 - similar.topk(min(10, len(self.bank_))).values.mean(1)
        other = -signals.require("logits").amax(1) if self.logits_ else 1 - similar.mean(1)
        return torch.stack([near, other], 1).numpy()

    def _score(self, signals: Signals) -> Tensor:
        return torch.from_numpy(Fusion(**self.fusion_).standardise(self._columns(signals)).mean(1))

    def reasons(self, signals: Signals) -> list[str]:
        return [_REASONS[c * self.logits_] for c in Fusion(**self.fusion_).leaders(self._columns(signals))]

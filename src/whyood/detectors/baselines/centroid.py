"""The Centroid detector."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.base import Detector
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class Centroid(Detector):
    """Cosine distance to the mean normal image.

    score = 1 − cos(h, m), where m is the mean of h/‖h‖₂ over the normal images.
    """

    needs = Need.FEATURES
    left_out_up_to = math.inf
    evidence = "far from the typical normal image"

    def _fit(self, data: Store) -> None:
        sums = [normalize(batch.require("features").double()).sum(0) for batch in data.batches()]
        self.direction_ = normalize(torch.stack(sums).sum(0), dim=0)

    def _score(self, signals: Signals) -> Tensor:
        return 1 - normalize(signals.require("features").double()) @ self.direction_

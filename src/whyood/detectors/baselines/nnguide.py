"""The NNGuide detector."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.numerics.neighbours import Neighbours, sample_rows
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class NNGuide(Detector):
    """Energy, weighted by likeness to the nearest confident normal images.

    With E = LSE(z) and features h (N, D), score = −E × the mean of the k largest E_j·cos(h, h_j) over a bank of at
    most `bank` normal images. Where the bank has a negative E, all E are raised until it has none, because a
    negative factor would reverse the other.
    Park et al., "Nearest Neighbor Guidance for Out-of-Distribution Detection", 2023.

    Args:
        k: The number of neighbours.
        bank: The most normal images to keep.
    """

    k: int = 10
    bank: int = 50_000

    needs = Need.FEATURES | Need.LOGITS
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "little evidence for any known class, or unlike the normal images that the model is sure of"

    def _check_settings(self) -> None:
        self._require(1 <= self.k <= self.bank, "k must be from 1 to the size of the bank")

    def _fit(self, data: Store) -> None:
        data = sample_rows(data, self.bank, self.context.seed, self.k)
        energies = torch.cat([log_sum_exp(batch.require("logits")) for batch in data.only(Need.LOGITS).batches()])
        self.lift_ = max(0.0, -float(energies.min()))
        self.peak_ = float(energies.max()) + self.lift_ or 1.0
        # One more column brings each row to unit length, so the largest products are the nearest neighbours.
        features, lengths = data.gather("features"), ((energies + self.lift_) / self.peak_).float()
        norms = features.norm(dim=1)
        self.bank_ = features.new_empty(len(features), features.shape[1] + 1)
        torch.mul(features, (lengths / norms.clamp_min(1e-12))[:, None], out=self.bank_[:, :-1])
        self.bank_[:, -1] = (1 - lengths.square() * (norms > 0)).sqrt()

    def _score(self, signals: Signals) -> Tensor:
        queries = pad(normalize(signals.require("features")), (0, 1))
        distances = self._neighbours.search(queries, self.k)[0].double()
        guidance = self.peak_ * (1 + queries.square().sum(1) - distances.square().mean(1)) / 2
        energies = log_sum_exp(signals.require("logits")) + self.lift_
        # Two negative factors must not make a confident image.
        return -guidance * torch.where(guidance < 0, energies.abs(), energies)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.bank_)

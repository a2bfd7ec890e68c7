"""The FDBD detector."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.statistics import compute_mean_features
from whyood.errors import UnsuitedError
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_MOST_CLASSES = 25_000  # the table of class pairs is then 2.5 GB


@dataclass
class FDBD(Detector):
    """Distance to the decision boundaries, relative to the distance from the mean feature, negated.

    score = −Σ_{c≠ŷ} (z_ŷ − z_c)/‖W_ŷ − W_c‖₂ / ‖h − m‖₂, for features h (N, D) with mean m on normal images.
    Classes with equal weights have no boundary, and add nothing.
    Liu and Qin, "Fast Decision Boundary based Out-of-Distribution Detector", 2024.
    """

    needs = Need.FEATURES | Need.HEAD
    compares_classes = True
    left_out_up_to = math.inf
    evidence = "close to the boundaries between classes, for how far it is from the average image"

    def _fit(self, data: Store) -> None:
        if len(self.head) > _MOST_CLASSES:
            raise UnsuitedError(f"needs a head of at most {_MOST_CLASSES:,} classes, not {len(self.head):,}")
        self.mean_ = compute_mean_features(data)

    def _score(self, signals: Signals) -> Tensor:
        features = signals.require("features")
        logits = self.head(features)
        top = predict_classes(logits)
        margins = logits.gather(1, top[:, None]) - logits
        distances = margins.mul_(self._reciprocals.index_select(0, top)).sum(1)
        return -distances.double() / (features - self.mean_).norm(dim=1).clamp_min(1e-12)

    @cached_property
    def _reciprocals(self) -> Tensor:
        """The table (K, K) of 1/‖W_i − W_j‖₂, with 0 where the rows are equal but for rounding."""
        weight = self.head.weight.double()
        table = torch.empty(len(weight), len(weight))
        for rows, part in zip(weight.split(1024), table.split(1024), strict=True):
            gaps = torch.cdist(rows, weight)
            part.copy_(torch.where(gaps > 1e-6 * rows.norm(dim=1, keepdim=True), 1 / gaps, 0))
        return table

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.base import Detector
from whyood.errors import UnsuitedError
from whyood.models.signals import Need, Signals
from whyood.models.store import Store


@dataclass
class KNN(Detector):
    """Distance to the nearest normal images.

    With features scaled to unit length, the score is the distance to the k-th nearest in the bank, or the
    mean over the k nearest. The bank is a random `bank` of the normal images where there are more.
    Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", 2022.
    """

    k: int = 50
    reduce: Literal["kth", "mean"] = "kth"
    metric: Literal["euclidean", "cosine"] = "euclidean"
    bank: int = 50_000

    needs = Need.FEATURES
    evidence = "unlike even its nearest normal images"

    def _check_settings(self) -> None:
        self._require(1 <= self.k <= self.bank, "k must be from 1 to the size of the bank")

    def _fit(self, data: Store) -> None:
        if len(data) < self.k:
            raise UnsuitedError(f"needs at least k = {self.k} images to fit on, and has {len(data)}: lower k")
        if len(data) > self.bank:
            random = torch.Generator().manual_seed(self.context.seed)
            data = data.subset(torch.randperm(len(data), generator=random)[: self.bank])
        self.bank_ = normalize(data.gather("features"))

    def _score(self, signals: Signals) -> Tensor:
        chunks = normalize(signals.require("features")).split(128)
        distances = torch.cat([self._distances(chunk) for chunk in chunks]).double()
        if self.metric == "cosine":
            distances = distances.square() / 2
        return distances.mean(1) if self.reduce == "mean" else distances[:, -1]

    def _distances(self, queries: Tensor) -> Tensor:
        """Taken from differences: 1 − cos loses the small distances to rounding."""
        nearest = (queries @ self.bank_.T).topk(self.k).indices
        return (self.bank_[nearest] - queries[:, None]).norm(dim=2).sort().values

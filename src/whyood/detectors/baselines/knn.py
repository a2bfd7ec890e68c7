"""The KNN detector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.base import Detector
from whyood.detectors.numerics.neighbours import Neighbours, sample_rows
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class KNN(Detector):
    """Distance to the nearest normal images.

    With features (N, D) scaled to unit length, the score is the distance to the k-th nearest in the bank, or
    the mean over the k nearest. The bank is a random `bank` of the normal images where there are more.
    Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", 2022.

    Args:
        k: The number of neighbours.
        reduce: "kth" for the distance to the last of them, or "mean" for the mean distance.
        metric: "euclidean" or "cosine".
        bank: The most normal images to keep.

    Example:
        >>> scores = KNN(k=10).fit(features=normal).score(features=new)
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
        self.bank_ = normalize(sample_rows(data, self.bank, self.context.seed, self.k).gather("features"))

    def _score(self, signals: Signals) -> Tensor:
        distances = self._neighbours.search(normalize(signals.require("features")), self.k)[0].double()
        if self.metric == "cosine":
            distances = distances.square() / 2
        return distances.mean(1) if self.reduce == "mean" else distances[:, -1]

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.bank_)

"""The KNN detector."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.base import Detector
from whyood.detectors.numerics.neighbours import Neighbours, sample_rows
from whyood.errors import UnsuitedError
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_ROWS_AT_ONCE = 512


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
    left_out_up_to = math.inf
    evidence = "unlike even its nearest normal images"

    def _check_settings(self) -> None:
        self._require(1 <= self.k <= self.bank, "k must be from 1 to the size of the bank")

    def _fit(self, data: Store) -> None:
        kept = sample_rows(data.with_groups(), self.bank, self.context.seed, self.k)
        self.bank_, self._groups = normalize(kept.gather("features")), kept.gather("groups")

    def _score(self, signals: Signals) -> Tensor:
        return self._reduce(self._neighbours.search(normalize(signals.require("features")), self.k)[0].double())

    def score_left_out(self, data: Store) -> Tensor:
        """Score each image by its nearest in other groups."""
        if (others := len(self._groups) - int(self._groups.unique(return_counts=True)[1].max())) < self.k:
            raise UnsuitedError(f"knn needs at least k = {self.k} images to fit on, and has {others}: lower k")
        scores = []
        for batch in data.only(Need.FEATURES).batches(_ROWS_AT_ONCE):
            distances = torch.cdist(normalize(batch.require("features")), self.bank_)
            distances[batch.require("groups")[:, None] == self._groups] = torch.inf
            scores.append(self._reduce(distances.topk(self.k, largest=False).values.double()))
        return torch.cat(scores)

    def _reduce(self, distances: Tensor) -> Tensor:
        if self.metric == "cosine":
            distances = distances.square() / 2
        return distances.mean(1) if self.reduce == "mean" else distances[:, -1]

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.bank_)

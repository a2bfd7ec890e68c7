"""The FNRD detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.baselines._ranges import fit_class_ranges, index_predicted_class, pair_with_ranges
from whyood.detectors.numerics.pooling import average_cells
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store


@dataclass
class FNRD(Detector):
    """The share of neurons outside the range that they have in the predicted class.

    The neurons are the features h (N, D) and the inner layers' maps, each averaged down to at most `grid` × `grid`
    cells: none keeps every position, and 0 leaves h alone. score = the fraction strictly outside the least and
    greatest values of class ŷ's normal images, with ŷ the top class among those fitted.
    Hond et al., "An integrated process for verifying deep learning classifiers using dataset dissimilarity
    measures", 2021.

    Args:
        grid: The most cells a side that a layer's map is averaged down to.
        layers: The inner layers to read, as names or as positions among the model's stages. By default, every stage.
    """

    grid: int | None = 2
    layers: tuple[int | str, ...] | None = None

    needs = Need.FEATURES | Need.LABELS
    wants = Need.LOGITS
    evidence = "many of the model's neurons are outside the range seen in its predicted class"

    @property
    def taps(self) -> list[Tap]:
        """The inner layers' pooled cells, or nothing with `grid=0`."""
        tap = Tap(f"fnrd {self.grid} {self.layers}", self._pool_cells, self.layers, cached=self.grid in (1, 2))
        return [] if self.grid == 0 else [tap]

    def _check_settings(self) -> None:
        self._require(self.grid is None or self.grid >= 0, "grid must be 0 or more")
        self._require(self.grid != 0 or self.layers is None, "grid=0 reads no layers, so name none")

    def _pool_cells(self, maps: Tensor) -> Tensor:
        if self.grid:
            maps = average_cells(maps, min(self.grid, maps.shape[2]), min(self.grid, maps.shape[3]))
        return maps.flatten(1)

    def _list_neurons(self, signals: Signals) -> list[Tensor]:
        return [*(layer for tap in self.taps for layer in signals.taps[tap.key]), signals.require("features")]

    def _fit(self, data: Store) -> None:
        self.classes_, self.bounds_ = fit_class_ranges(data, self._list_neurons)

    def _score(self, signals: Signals) -> Tensor:
        layers, indices = self._list_neurons(signals), index_predicted_class(signals, self.classes_)
        outside = [
            low.gt_(values).add_(high.lt_(values)).sum(1)
            for values, low, high in pair_with_ranges(layers, self.bounds_, indices)
        ]
        return torch.stack(outside).double().sum(0) / sum(layer.shape[1] for layer in layers)

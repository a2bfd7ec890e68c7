"""What the detectors share that score an image by the peak of a map."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from whyood.detectors.base import Detector
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.detectors.numerics.ordering import sort_rows
from whyood.detectors.patch.region import Region
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_MOST_IMAGES = 400
_MOST_FOR_SCALE = 150
_PICKED, _PICKED_FALL = 16, 0.08  # a patch that is this share cooler than the peak weighs 1/e as much
_ADDED_FROM = 0.6  # the heat from which a confirmed image's patch is learned
MOST_ADDED = 4096
"""How many patches of confirmed images a detector keeps."""

type Grid = tuple[int, int]


class MapDetector(Detector):
    """Scores the mean of a map's `hottest` values, less `median_share` of its median.

    A subclass writes `_learn`, `compute_maps` and `_compute_left_out_maps`.
    """

    hottest: ClassVar[int] = 3
    median_share: ClassVar[float] = 0.0
    between_cells: ClassVar[bool] = False
    """Whether each value of a map stands for 2 x 2 cells of the frame, and so lies where they meet."""

    needs = Need.NOTHING
    left_out_up_to = math.inf

    def _learn(self, data: Store) -> None:
        """Learn from a sample of the normal images, which has groups."""
        raise NotImplementedError

    def compute_maps(self, signals: Signals) -> Tensor:
        """Return how unusual each part of each image is: (N, rows, columns)."""
        raise NotImplementedError

    def _compute_left_out_maps(self, data: Store) -> Tensor:
        """Return the maps of normal images, each as a fit without its group would give it."""
        raise NotImplementedError

    def _fit(self, data: Store) -> None:
        data = sample_rows(data.with_groups(), _MOST_IMAGES, self.context.seed).sort_by_digest()
        self._learn(data)
        maps = self._compute_left_out_maps(data.subset(range(min(len(data), _MOST_FOR_SCALE))))
        self.normal_ = self._score_maps(maps).numpy()
        """Scores of some normal images, each without its group."""
        self.levels_ = (float(maps.median()), float(maps.amax((1, 2)).quantile(0.95)))
        """A typical value of their maps, and a peak that 1 in 20 reaches."""

    def _score(self, signals: Signals) -> Tensor:
        return self._score_maps(self.compute_maps(signals))

    def score_left_out(self, data: Store) -> Tensor:
        """Score each image as a fit without its group would."""
        return self._score_maps(self._compute_left_out_maps(data))

    def _score_maps(self, maps: Tensor) -> Tensor:
        values = sort_rows(maps.flatten(1)).double()
        return values[:, -self.hottest :].mean(1) - self.median_share * values[:, (values.shape[1] - 1) // 2]

    def compute_heat(self, signals: Signals, alarm: float, grid: Grid | None = None) -> Tensor:
        """Return the maps over the model's input, scaled so that each peak passes 1 as its score passes `alarm`."""
        maps, typical = self.compute_maps(signals), self.levels_[0]
        flat = (1 - self.median_share) * typical  # the score of a map that is typical all over
        level = ((self._score_maps(maps) - flat) / max(alarm - flat, 1e-6)).clamp_min(0).float()
        heat = self._place_maps(maps - typical, grid).clamp_min(0)
        return heat * level[:, None, None] / heat.amax((1, 2), keepdim=True).clamp_min(1e-6)

    def _place_maps(self, maps: Tensor, grid: Grid | None) -> Tensor:
        """Resize maps to a grid over the model's input."""
        if self.between_cells:
            grid = grid or (4 * (maps.shape[1] + 1), 4 * (maps.shape[2] + 1))
            corners = pad(maps[:, None], (1, 1, 1, 1), "replicate")
            return interpolate(corners, grid, mode="bilinear", align_corners=True)[:, 0]
        return interpolate(maps[:, None], grid, mode="bilinear")[:, 0] if grid else maps

    def name_faults(self, signals: Signals) -> list[str]:
        """Say what is wrong at each image's peak, or nothing where it is just unusual."""
        return [""] * len(signals)

    def find_regions(self, signals: Signals, alarm: float | None = None) -> list[Region]:
        """Make each image's heat map. By default the alarm is at the score that 1 normal image in 20 reaches."""
        network = self.context.network
        heats = self.compute_heat(signals, float(np.quantile(self.normal_, 0.95)) if alarm is None else alarm)
        return [
            Region(heat, network.preprocess if network else None, fault=fault)
            for heat, fault in zip(heats.numpy(), self.name_faults(signals), strict=True)
        ]

    def reasons(self, signals: Signals) -> list[str]:
        """Say where each image's most unusual region is."""
        return self.reasons_from(signals, self.find_regions(signals))

    def reasons_from(self, signals: Signals, regions: Sequence[Region]) -> list[str]:
        """Put each region in words."""
        return [region.reason for region in regions]

    def explain(self, signals: Signals) -> Region:
        """Return one image's heat map."""
        return self.find_regions(signals)[0]

    def pick_regions(self, signals: Signals) -> tuple[Tensor, Tensor]:
        """Return the hottest patches of each layer, and their weights."""
        maps = self.compute_maps(signals)
        heat, places = maps.flatten(1).topk(min(_PICKED, maps.shape[1] * maps.shape[2]))
        patches = [take_patches(layer, places, maps.shape[1:]) for layer in signals.taps[self.taps[0].key]]
        width = max(part.shape[2] for part in patches)
        weights = (heat / (_PICKED_FALL * heat[:, :1]).clamp_min(1e-6)).softmax(1)
        return torch.stack([pad(part, (0, width - part.shape[2])) for part in patches], 2), weights

    def _find_hot(self, signals: Signals) -> Tensor:
        """Tell which values of confirmed images' maps are to be learned."""
        typical, high = self.levels_
        return self.compute_maps(signals) > typical + _ADDED_FROM * (high - typical)


def take_patches(layer: Tensor, places: Tensor, grid: Sequence[int]) -> Tensor:
    """Return a layer's patches (N, P, D) at `places` (N, P), which count along the rows of another `grid`."""
    rows, columns = (2 * (places // grid[1]) + 1) * layer.shape[1], (2 * (places % grid[1]) + 1) * layer.shape[2]
    cells = rows // (2 * grid[0]) * layer.shape[2] + columns // (2 * grid[1])
    return layer.flatten(1, 2).gather(1, cells[..., None].expand(-1, -1, layer.shape[3]))

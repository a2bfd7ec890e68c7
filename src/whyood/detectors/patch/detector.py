"""The detector of unusual regions, and its heat map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from whyood.detectors.base import Detector
from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.detectors.numerics.ordering import sort_rows
from whyood.detectors.patch.prototypes import fit_prototypes
from whyood.detectors.patch.tap import PATCHES, unpack_patches
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.models.preprocess import Preprocess
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_MOST_IMAGES = 400
_MOST_PATCHES = 24_000
_HOTTEST = 3
_AT_ONCE = 8  # images, whose distances to all prototypes fit in the processor's cache
_WIDESPREAD = 1 / 3
_POSITIONS = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the centre", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


@dataclass(frozen=True)
class Region:
    """A map of how unusual each part of one image is.

    `heat` (rows, columns) is 0 at a typical normal patch, and 1 at a peak that 1 normal image in 20 reaches.
    """

    kind: ClassVar[str] = "region"

    heat: np.ndarray
    preprocess: Preprocess | None = None
    """How the model's input, which the map covers, was cut from the frame."""
    decisive: bool = True

    @property
    def peak(self) -> tuple[int, int]:
        """The row and column of the most unusual patch."""
        row, column = np.unravel_index(self.heat.argmax(), self.heat.shape)
        return int(row), int(column)

    @property
    def widespread(self) -> bool:
        """Whether too much of the image is unusual to speak of one region."""
        return bool((self.heat > 1).mean() > _WIDESPREAD)

    @property
    def position(self) -> str:
        """Where the peak is, in words."""
        row, column = (int(3 * (at + 0.5) / size) for at, size in zip(self.peak, self.heat.shape, strict=True))
        return _POSITIONS[row][column]

    @property
    def reason(self) -> str:
        """The reason for an alarm that this map raised."""
        return "unusual over much of the frame" if self.widespread else f"one unusual region, {self.position}"


@dataclass
class Patch(Detector):
    """The most unusual region of an image.

    In each of two inner layers, a patch's distance is Mahalanobis, to the nearest of `prototypes` k-means centres
    of normal patches. The map is `detail` times the mean of the layers, for fine defects, plus the rest times the
    deep layer smoothed over 3 x 3 patches, for foreign objects. By default `detail` is 1 where the normal images
    all look alike and 0 where they vary. The score is the mean of the map's top 3, less half its median.
    After Roth et al., "Towards Total Recall in Industrial Anomaly Detection", 2022.

    Args:
        prototypes: The most k-means centres in each layer.
        detail: From 0 to 1, the weight of fine defects against foreign objects.
    """

    prototypes: int = 384
    detail: float | None = None

    needs = Need.NOTHING
    wants = Need.FEATURES

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches of two inner layers."""
        return (PATCHES,)

    def _check_settings(self) -> None:
        self._require(self.prototypes >= 1, "prototypes must be 1 or more")
        self._require(self.detail is None or 0 <= self.detail <= 1, "detail must be from 0 to 1")

    def _fit(self, data: Store) -> None:
        data = sample_rows(data, _MOST_IMAGES, self.context.seed)
        self.detail_ = self._choose_detail(data)
        data = data.sort_by_digest()
        rest, held = data.split(0.25, self.context.seed)
        self._learn(rest)
        maps = self.compute_maps((held if len(held) else rest).take(slice(None)))
        self.normal_ = _score_maps(maps).numpy()
        """Scores of normal images that were held out."""
        self.levels_ = (float(maps.median()), float(maps.amax((1, 2)).quantile(0.95)))
        if len(held) and len(data) < _MOST_IMAGES:  # too few to spare any
            self._learn(data)

    def _choose_detail(self, data: Store) -> float:
        if self.detail is not None or data.signals.features is None:
            return 1.0 if self.detail is None else self.detail
        labels = None if data.signals.labels is None else data.gather("labels")
        return measure_uniformity(data.gather("features"), labels, self.context.network)

    def _learn(self, data: Store) -> None:
        layers = data.only(Need.NOTHING, self.taps).take(slice(None)).taps[PATCHES.key]
        random = torch.Generator().manual_seed(self.context.seed)
        self.layers_ = []
        for layer in layers if self.detail_ else layers[-1:]:
            patches = layer.flatten(0, 2)
            patches = unpack_patches(patches[torch.randperm(len(patches), generator=random)[:_MOST_PATCHES]])
            self.layers_.append(tuple(fit_prototypes(patches, self.prototypes)))

    def compute_maps(self, signals: Signals) -> Tensor:
        """How unusual each patch is: (N, rows, columns), on the finest of the layers' grids."""
        layers = signals.taps[PATCHES.key][-len(self.layers_) :]
        maps = [_measure_distances(Gaussians(*model), layer) for model, layer in zip(self.layers_, layers, strict=True)]
        grid = max(found.shape[2:] for found in maps)
        maps = [found if found.shape[2:] == grid else interpolate(found, grid, mode="bilinear") for found in maps]
        broad = avg_pool2d(maps[-1], 3, stride=1, padding=1, count_include_pad=False)
        return broad.lerp(torch.stack(maps).mean(0), self.detail_)[:, 0]

    def _score(self, signals: Signals) -> Tensor:
        return _score_maps(self.compute_maps(signals))

    def compute_heat(self, signals: Signals) -> Tensor:
        """Return the maps on the scale of `Region.heat`."""
        typical, high = self.levels_
        return (self.compute_maps(signals) - typical) / max(high - typical, 1e-6)

    def find_regions(self, signals: Signals) -> list[Region]:
        """Make each image's heat map."""
        network = self.context.network
        return [Region(heat, network.preprocess if network else None) for heat in self.compute_heat(signals).numpy()]

    def reasons(self, signals: Signals) -> list[str]:
        """Say where each image's most unusual region is."""
        return [region.reason for region in self.find_regions(signals)]

    def explain(self, signals: Signals) -> Region:
        """Return one image's heat map."""
        return self.find_regions(signals)[0]


def _measure_distances(model: Gaussians, packed: Tensor) -> Tensor:
    """Return each patch's distance (N, 1, rows, columns), which is near 1 for a normal patch."""
    squares = [model.nearest(model.whiten(unpack_patches(part).flatten(0, 2))) for part in packed.split(_AT_ONCE)]
    return (torch.cat(squares).float() / packed.shape[3]).sqrt().view(len(packed), 1, *packed.shape[1:3])


def _score_maps(maps: Tensor) -> Tensor:
    patches = sort_rows(maps.flatten(1)).double()
    return patches[:, -_HOTTEST:].mean(1) - patches[:, (patches.shape[1] - 1) // 2] / 2

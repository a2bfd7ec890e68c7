"""The detector of unusual regions, and its heat map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from whyood.detectors.base import Detector
from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.detectors.numerics.ordering import sort_rows
from whyood.detectors.patch.prototypes import Prototypes
from whyood.detectors.patch.tap import PATCHES, unpack_patches
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.models.preprocess import Preprocess
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_MOST_IMAGES = 400
_MOST_PATCHES = 24_000
_MOST_FOR_SCALE = 150
_PARTS = 40  # in which the groups are left out
_HOTTEST = 3
_PICKED, _PICKED_FALL = 16, 0.08  # a patch that is this share cooler than the peak weighs 1/e as much
_ADDED_FROM, _MOST_ADDED = 0.6, 4096  # the heat from which a confirmed image's patch becomes a prototype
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
    left_out_up_to = math.inf

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches of two inner layers."""
        return (PATCHES,)

    def _check_settings(self) -> None:
        self._require(self.prototypes >= 1, "prototypes must be 1 or more")
        self._require(self.detail is None or 0 <= self.detail <= 1, "detail must be from 0 to 1")

    def _fit(self, data: Store) -> None:
        data = sample_rows(data.with_groups(), _MOST_IMAGES, self.context.seed).sort_by_digest()
        self.detail_ = self._choose_detail(data)
        self._prototypes = self._cluster_patches(data)
        self.layers_ = [tuple(prototypes.fit()) for prototypes in self._prototypes]
        maps = self._compute_left_out_maps(data.subset(range(min(len(data), _MOST_FOR_SCALE))))
        self.normal_ = _score_maps(maps).numpy()
        """Scores of some normal images, each without its group."""
        self.levels_ = (float(maps.median()), float(maps.amax((1, 2)).quantile(0.95)))

    def _choose_detail(self, data: Store) -> float:
        if self.detail is not None or data.signals.features is None:
            return 1.0 if self.detail is None else self.detail
        labels = None if data.signals.labels is None else data.gather("labels")
        return measure_uniformity(data.gather("features"), labels, self.context.network)

    def _cluster_patches(self, data: Store) -> list[Prototypes]:
        layers = data.only(Need.NOTHING, self.taps).take(slice(None)).taps[PATCHES.key]
        random, found = torch.Generator().manual_seed(0), []  # the same images then give the same verdicts
        for layer in layers if self.detail_ else layers[-1:]:
            drawn = torch.randperm(layer.shape[:3].numel(), generator=random)[:_MOST_PATCHES]
            parts = data.gather("groups")[drawn // layer.shape[1:3].numel()] % _PARTS
            found.append(Prototypes(unpack_patches(layer.flatten(0, 2)[drawn]), parts, self.prototypes))
        return found

    def score_left_out(self, data: Store) -> Tensor:
        """Score each image under prototypes and a covariance that lack its part of the normal set."""
        return _score_maps(self._compute_left_out_maps(data))

    def _compute_left_out_maps(self, data: Store) -> Tensor:
        parts, maps = data.gather("groups") % _PARTS, []
        for part in parts.unique().tolist():
            models = [prototypes.fit(without=part) for prototypes in self._prototypes]
            batches = data.subset((parts == part).nonzero()[:, 0]).only(Need.NOTHING, self.taps).batches()
            maps += [self._compute_maps_under(models, batch) for batch in batches]
        return torch.cat(maps)[parts.argsort(stable=True).argsort()]

    def compute_maps(self, signals: Signals) -> Tensor:
        """How unusual each patch is: (N, rows, columns), on the finest of the layers' grids."""
        return self._compute_maps_under([Gaussians(*model) for model in self.layers_], signals)

    def _compute_maps_under(self, models: list[Gaussians], signals: Signals) -> Tensor:
        layers = signals.taps[PATCHES.key][-len(models) :]
        maps = [_measure_distances(model, layer) for model, layer in zip(models, layers, strict=True)]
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

    def pick_regions(self, signals: Signals) -> tuple[Tensor, Tensor]:
        """Return the hottest patches of each layer, and their weights."""
        maps = self.compute_maps(signals)
        heat, places = maps.flatten(1).topk(min(_PICKED, maps.shape[1] * maps.shape[2]))
        patches = [_take_patches(layer, places, maps.shape[1:]) for layer in signals.taps[PATCHES.key]]
        width = max(part.shape[2] for part in patches)
        weights = (heat / (_PICKED_FALL * heat[:, :1]).clamp_min(1e-6)).softmax(1)
        return torch.stack([pad(part, (0, width - part.shape[2])) for part in patches], 2), weights

    def add_normal(self, signals: Signals) -> bool:
        """Make prototypes of the images' hot patches. Past a limit, the earliest of those that were added go."""
        heat, layers = self.compute_heat(signals), []
        places, hot = torch.arange(heat[0].numel()).expand(len(heat), -1), heat.flatten(1) > _ADDED_FROM
        for state, layer in zip(self.layers_, signals.taps[PATCHES.key][-len(self.layers_) :], strict=True):
            model = Gaussians(*state)
            added = model.whiten(unpack_patches(_take_patches(layer, places, heat.shape[1:])[hot]))
            first, later = model.means.tensor_split([self.prototypes])
            layers.append(tuple(model._replace(means=torch.cat([first, torch.cat([later, added])[-_MOST_ADDED:]]))))
        self.layers_ = layers
        return True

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


def _take_patches(layer: Tensor, places: Tensor, grid: Sequence[int]) -> Tensor:
    """Return a layer's patches (N, P, D) at `places` (N, P), which count along the rows of another `grid`."""
    rows, columns = places // grid[1] * layer.shape[1] // grid[0], places % grid[1] * layer.shape[2] // grid[1]
    return layer.flatten(1, 2).gather(1, (rows * layer.shape[2] + columns)[..., None].expand(-1, -1, layer.shape[3]))


def _score_maps(maps: Tensor) -> Tensor:
    patches = sort_rows(maps.flatten(1)).double()
    return patches[:, -_HOTTEST:].mean(1) - patches[:, (patches.shape[1] - 1) // 2] / 2

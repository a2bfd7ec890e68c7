"""The detector of unusual regions at the model's own input size."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.patch.maps import MOST_ADDED, MapDetector, take_patches
from whyood.detectors.patch.prototypes import Prototypes
from whyood.detectors.patch.tap import PATCHES, unpack_patches
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_MOST_PATCHES = 24_000
_PARTS = 40  # in which the groups are left out
_AT_ONCE = 8  # images, whose distances to all prototypes fit in the processor's cache


@dataclass
class Patch(MapDetector):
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

    wants = Need.FEATURES
    median_share = 0.5

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches of two inner layers."""
        return (PATCHES,)

    def _check_settings(self) -> None:
        self._require(self.prototypes >= 1, "prototypes must be 1 or more")
        self._require(self.detail is None or 0 <= self.detail <= 1, "detail must be from 0 to 1")

    def _learn(self, data: Store) -> None:
        self.detail_ = self._choose_detail(data)
        self._prototypes = self._cluster_patches(data)
        self.layers_ = [tuple(prototypes.fit()) for prototypes in self._prototypes]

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
        return super().score_left_out(data)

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

    def add_normal(self, signals: Signals) -> bool:
        """Make prototypes of the images' hot patches. Past a limit, the earliest of those that were added go."""
        hot, layers = self._find_hot(signals), []
        places = torch.arange(hot[0].numel()).expand(len(hot), -1)
        for state, layer in zip(self.layers_, signals.taps[PATCHES.key][-len(self.layers_) :], strict=True):
            model = Gaussians(*state)
            added = model.whiten(unpack_patches(take_patches(layer, places, hot.shape[1:])[hot.flatten(1)]))
            first, later = model.means.tensor_split([self.prototypes])
            layers.append(tuple(model._replace(means=torch.cat([first, torch.cat([later, added])[-MOST_ADDED:]]))))
        self.layers_ = layers
        return True


def _measure_distances(model: Gaussians, packed: Tensor) -> Tensor:
    """Return each patch's distance (N, 1, rows, columns), which is near 1 for a normal patch."""
    squares = [model.nearest(model.whiten(unpack_patches(part).flatten(0, 2))) for part in packed.split(_AT_ONCE)]
    return (torch.cat(squares).float() / packed.shape[3]).sqrt().view(len(packed), 1, *packed.shape[1:3])

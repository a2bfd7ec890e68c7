"""The default's evidence about logical faults: a part that is missing, extra or out of place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from whyood.detectors.auto.faults import name_fault
from whyood.detectors.numerics.pooling import average_cells
from whyood.detectors.patch.maps import MapDetector
from whyood.detectors.patch.tap import PATCHES, round_patches, unpack_patches
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_MOST_IMAGES, _MOST_ADDED = 120, 40
_NEAREST = 6
_LEAST_USUAL = 0.5  # of the mean over the frame, so that a place that never changes doesn't magnify noise


@dataclass
class Arrangement(MapDetector):
    """Compares each place of the frame with the same place of the six normal images that are most like it.

    A place's distance is to the best of the six, as a multiple of that of normal images there. So a familiar part
    counts where it doesn't belong, and so does a plain surface where a part should be.
    """

    hottest, median_share, between_cells = 5, 0.5, True

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches of two inner layers."""
        return (PATCHES,)

    def _learn(self, data: Store) -> None:
        kept = data.subset(range(min(len(data), _MOST_IMAGES))).only(Need.NOTHING, self.taps).take(slice(None))
        self.bank_, self._groups = round_patches(join_layers(kept)), kept.require("groups")
        self.fitted_ = len(kept)
        distances = self._measure(kept, self._groups)[0].mean(0)
        self.usual_ = distances.hypot(_LEAST_USUAL * distances.mean()).clamp_min(1e-3)

    def compute_maps(self, signals: Signals) -> Tensor:
        """Return how unusual each place of each image is: (N, rows, columns)."""
        return self._measure(signals, None)[0] / self.usual_

    def _compute_left_out_maps(self, data: Store) -> Tensor:
        batches = data.only(Need.NOTHING, self.taps).batches()
        return torch.cat([self._measure(batch, batch.groups)[0] for batch in batches]) / self.usual_

    def _measure(self, signals: Signals, groups: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return each place's distance and each image's nearest row of the bank, without any `groups` own rows."""
        bank, lengths = self._working_copies
        patches = join_layers(signals)
        places = _average_places(patches)
        squares = torch.baddbmm(lengths + places.square().sum(2, keepdim=True), places, bank.mT, alpha=-2)
        squares = squares.clamp_min(0).permute(1, 2, 0)  # (images, bank, places)
        if groups is not None and len(self._groups.unique()) > 1:
            squares = squares.masked_fill((groups[:, None] == self._groups)[..., None], torch.inf)
        nearest = squares.sum(2).topk(min(_NEAREST, len(self.bank_)), largest=False).indices
        best = squares.gather(1, nearest[..., None].expand(-1, -1, squares.shape[2])).amin(1)
        return best.sqrt().view(len(patches), patches.shape[1] - 1, -1), nearest[:, 0]

    def name_faults(self, signals: Signals) -> list[str]:
        """Say whether something is missing, extra or out of place in each image, where that is plain."""
        distances, nearest = self._measure(signals, None)
        excess, normal = distances - self.levels_[0] * self.usual_, unpack_patches(self.bank_[nearest])
        return list(map(name_fault, join_layers(signals), normal, excess, strict=True))

    def add_normal(self, signals: Signals) -> bool:
        """Add the images to the bank. Past a limit, the earliest of those that were added go."""
        added = torch.cat([self.bank_[self.fitted_ :], round_patches(join_layers(signals))])
        self.bank_ = torch.cat([self.bank_[: self.fitted_], added[-_MOST_ADDED:]])
        vars(self).pop("_working_copies", None)
        return True

    @cached_property
    def _working_copies(self) -> tuple[Tensor, Tensor]:
        bank = _average_places(unpack_patches(self.bank_))
        return bank, bank.square().sum(2)[:, None]


def join_layers(signals: Signals) -> Tensor:
    """Return the layers' patches side by side, on the coarsest of their grids: (N, rows, columns, D) of length 1."""
    layers = signals.taps[PATCHES.key]
    rows, columns = min(layer.shape[1:3] for layer in layers)
    maps = [average_cells(unpack_patches(layer).permute(0, 3, 1, 2), rows, columns) for layer in layers]
    return unpack_patches(torch.cat(maps, 1).permute(0, 2, 3, 1).contiguous())


def measure_alignment(signals: Signals) -> float:
    """Return the share of the patches' variance that their place in the frame explains, in two or more images."""
    patches = join_layers(signals)
    return 1 - float(patches.var(0).sum(2).mean() / patches.flatten(0, 2).var(0).sum().clamp_min(1e-12))


def _average_places(patches: Tensor) -> Tensor:
    """Average each 2 x 2 patches, which allows for small shifts, giving (places, N, D)."""
    return avg_pool2d(patches.permute(0, 3, 1, 2), 2, stride=1).flatten(2).permute(2, 0, 1).contiguous()

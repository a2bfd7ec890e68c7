"""The default's evidence about one foreign object in a scene."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.patch.bank import BankDetector
from whyood.detectors.patch.tap import THINGS, unpack_patches
from whyood.signals.signals import Tap
from whyood.signals.store import Store

_APART = 3  # cells, from which another part of the frame is not of the same object
_PLAIN, _SLOPE_PAST_PLAIN = 6.0, 0.1  # in spreads of the normal scores


@dataclass
class Foreign(BankDetector):
    """Scores the part of a frame that shows something unlike both the normal images and the rest of its own."""

    hottest, median_share, between_cells = 2, 0.25, True
    plain_ = math.inf

    @property
    def taps(self) -> Sequence[Tap]:
        """What each part of the frame shows."""
        return (THINGS,)

    def _fit(self, data: Store) -> None:
        super()._fit(data)
        scale = Fusion.fit(self.normal_[:, None])
        self.plain_ = float(scale.centre[0] + _PLAIN * scale.spread[0])

    def _score_maps(self, maps: Tensor) -> Tensor:
        """Rise slowly past a plain alarm, so that an image that is foreign all over is called so."""
        scores = super()._score_maps(maps)
        return scores - (1 - _SLOPE_PAST_PLAIN) * (scores - self.plain_).clamp_min(0)

    def _finish_maps(self, distances: Tensor, packed: Tensor) -> Tensor:
        cells = torch.arange(packed.shape[1] * packed.shape[2])
        rows, columns = cells // packed.shape[2], cells % packed.shape[2]
        near = ((rows[:, None] - rows).abs() < _APART) & ((columns[:, None] - columns).abs() < _APART)
        patches = normalize(unpack_patches(packed).flatten(1, 2) - self.centre_, dim=-1)
        alone = 1 - (patches @ patches.mT).masked_fill(near, -1).amax(2)
        return avg_pool2d((distances * alone.view_as(distances).clamp_min(0).sqrt())[:, None], 2, stride=1)[:, 0]

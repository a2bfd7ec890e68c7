"""The default's evidence about one foreign object in a scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from whyood.detectors.patch.bank import BankDetector
from whyood.detectors.patch.tap import THINGS, unpack_patches
from whyood.signals.signals import Tap

_APART = 3  # cells, from which another part of the frame is not of the same object


@dataclass
class Foreign(BankDetector):
    """Scores the part of a frame that shows something unlike both the normal images and the rest of its own."""

    hottest, median_share, between_cells = 2, 0.25, True

    @property
    def taps(self) -> Sequence[Tap]:
        """What each part of the frame shows."""
        return (THINGS,)

    def _finish_maps(self, distances: Tensor, packed: Tensor) -> Tensor:
        cells = torch.arange(packed.shape[1] * packed.shape[2])
        rows, columns = cells // packed.shape[2], cells % packed.shape[2]
        near = ((rows[:, None] - rows).abs() < _APART) & ((columns[:, None] - columns).abs() < _APART)
        patches = normalize(unpack_patches(packed).flatten(1, 2) - self.centre_, dim=-1)
        alone = 1 - (patches @ patches.mT).masked_fill(near, -1).amax(2)
        return avg_pool2d((distances * alone.view_as(distances).clamp_min(0).sqrt())[:, None], 2, stride=1)[:, 0]

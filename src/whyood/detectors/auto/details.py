"""The default's evidence about small defects, from the zoomed view."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import interpolate, pad

from whyood.detectors.patch.bank import BankDetector
from whyood.detectors.patch.maps import Grid
from whyood.detectors.patch.tap import DETAILS
from whyood.images.cropping import scale_box
from whyood.signals.signals import Tap
from whyood.signals.store import Store


@dataclass
class Details(BankDetector):
    """Scores the eight patches of the zoomed view that are furthest from any normal patch."""

    hottest = 8
    drawn, favours_rare = 48_000, True

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches of the zoomed view."""
        return (DETAILS,)

    def _learn(self, data: Store) -> None:
        super()._learn(data)
        left, top, right, bottom = self.box_ = self.context.zoomed_box
        rows, columns = self._get_packed(data.signals).shape[1:3]
        self.grid_ = round(2 * rows / (bottom - top)), round(2 * columns / (right - left))
        """A grid over the whole frame, with four cells for each patch."""

    def _place_maps(self, maps: Tensor, grid: Grid | None) -> Tensor:
        rows, columns = grid or self.grid_
        left, top, right, bottom = scale_box(self.box_, (columns, rows))
        inside = interpolate(maps[:, None], (bottom - top, right - left), mode="bilinear")[:, 0]
        return pad(inside, (left, columns - right, top, rows - bottom))

"""The space in which whole images are compared: what they show, mixed with how it is laid out."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.numerics.pooling import average_cells
from whyood.detectors.patch.tap import PATCHES, unpack_patches
from whyood.signals.signals import Signals

_CELLS = 4


class Space(NamedTuple):
    """Maps images to rows whose mean squared distance between normal images is 1.

    It has a centre and a scale for the features and then, if that is used, for the layout.
    """

    centres: list[Tensor]
    scales: list[float]

    @classmethod
    def fit(cls, views: list[Tensor], layout: float) -> Space:
        """Fit the space to normal images. `layout` is the share of their distance that comes from the second view."""
        shares = [1 - layout, layout] if layout else [1.0]
        centres = [view.mean(0) for view in views[: len(shares)]]
        apart = [
            2 * float((view - centre).square().sum(1).mean()) for view, centre in zip(views, centres, strict=False)
        ]
        return cls(centres, [(share / max(gap, 1e-8)) ** 0.5 for share, gap in zip(shares, apart, strict=True)])

    def project(self, views: list[Tensor]) -> Tensor:
        """Join the views into one row for each image."""
        return torch.cat([(view - centre) * scale for view, centre, scale in zip(views, *self, strict=False)], 1)


def make_views(signals: Signals, *, layout: bool) -> list[Tensor]:
    """Make unit vectors of the features and, with `layout`, of the deep patches' means over a 4 x 4 grid."""
    views = [normalize(signals.require("features"))]
    if layout:
        parts = (unpack_patches(part).permute(0, 3, 1, 2) for part in signals.taps[PATCHES.key][-1].split(16))
        views.append(normalize(torch.cat([average_cells(part, _CELLS, _CELLS).flatten(1) for part in parts])))
    return views

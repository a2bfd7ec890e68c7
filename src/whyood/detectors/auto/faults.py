"""Telling what kind of logical fault an image has, by comparing it with the normal image that is most like it."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

MISSING, EXTRA, MISPLACED = "something is missing", "something extra is there", "something is out of place"

_HOT, _CHANGED = 0.5, 0.6  # of the highest excess, and of the largest change of a patch
_MOVED = 0.85
_PLAINER, _LESS_PLAIN = 0.955, 1.07


def name_fault(image: Tensor, normal: Tensor, excess: Tensor) -> str:
    """Name the fault, or return "" where it is not plainly one of the three.

    `image` and `normal` are patches (rows, columns, D). `excess` (rows − 1, columns − 1) is how much further each
    place is from the normal images than usual.
    """
    if excess.max() <= 0:
        return ""
    hot = max_pool2d((excess > _HOT * excess.max()).float()[None], 2, stride=1, padding=1)[0] > 0
    change = (image - normal).norm(dim=2)
    hot &= change >= _CHANGED * change[hot].max()
    found, expected = image[hot], normal[hot]

    # What has moved is found at another of the changed places, in both directions.
    distances = torch.cdist(found, expected)
    if max(distances.amin(0).mean(), distances.amin(1).mean()) < _MOVED * distances.diagonal().mean():
        return MISPLACED
    # A part stands out from the frame's average patch, and the surface that it sits on doesn't.
    average = (image + normal).mean((0, 1)) / 2
    standing_out = (found - average).norm(dim=1).mean() / (expected - average).norm(dim=1).mean()
    return MISSING if standing_out < _PLAINER else EXTRA if standing_out > _LESS_PLAIN else ""

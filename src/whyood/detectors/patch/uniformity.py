"""How alike the normal images are, which decides how fine a difference is worth an alarm."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.patch.tap import PATCHES, unpack_patches
from whyood.detectors.statistics import Means
from whyood.models.network import Network
from whyood.signals.signals import Signals

# With DINOv2, shots of one product are below the first, and photographs of one kind of thing above the second.
_UNIFORM, _VARIED = 0.35, 0.45
# Likewise for patches. Two near-duplicates of an image don't count, as its third nearest image is taken.
_REPEATED, _UNREPEATED, _OTHERS = 0.58, 0.7, 3
SAMPLED = 16
"""How many images `measure_repetition` should be given."""


def measure_uniformity(features: Tensor, labels: Tensor | None, network: Network | None) -> float:
    """Measure how alike the images of a class are: from 0 for varied ones to 1 for ones that all look alike.

    It follows their mean cosine distance from each other, as a share of that from the network's synthetic
    images: some models put even unrelated images close together.
    """
    unit = normalize(features)
    _, counts, means = Means().update(unit, labels).compute()
    spread = float(unit.square().sum() - counts @ means.square().sum(1)) / max(1, len(unit) - len(counts))
    if network is not None:
        unrelated = normalize(network.run(network.synthetic).require("features"))
        if unrelated.shape[1] == unit.shape[1]:
            spread /= max(1e-6, 1 - float(unit.mean(0) @ unrelated.mean(0)))
    return float(np.interp(spread, [_UNIFORM, _VARIED], [1, 0]))


def measure_repetition(signals: Signals, network: Network | None) -> float:
    """Measure how far a few images are made of the same fine parts: from 0 for photographs to 1 for one product.

    Circuit boards differ as wholes, and still repeat. It follows the distance from a patch to its best match in the
    third nearest other image, as a share of that to the network's synthetic images.
    """
    if network is None or len(signals) <= _OTHERS:
        return 0.0
    patches, unrelated = (
        unpack_patches(side.taps[PATCHES.key][0]).flatten(1, 2)
        for side in (signals, network.run(network.synthetic, taps=[PATCHES]))
    )
    if patches.shape[2] != unrelated.shape[2]:
        return 0.0
    gap = _measure_gaps(patches, patches).kthvalue(1 + _OTHERS, 1).values.median()  # the nearest is the image itself
    share = gap / _measure_gaps(patches, unrelated).amin(1).median().clamp_min(1e-6)
    return float(np.interp(share, [_REPEATED, _UNREPEATED], [1, 0]))


def _measure_gaps(images: Tensor, others: Tensor) -> Tensor:
    """Return the cosine distance (images, others, patches) from each patch to the nearest in each other image."""
    return torch.stack([1 - (others @ image.T).amax(1) for image in images])

"""How alike the normal images are, which decides how fine a difference is worth an alarm."""

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.statistics import Means
from whyood.models.network import Network

# With DINOv2, shots of one product are below the first, and photographs of one kind of thing above the second.
_UNIFORM, _VARIED = 0.35, 0.45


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

"""Telling whether torchvision's Inception or GoogLeNet was trained with `transform_input`.

torchvision turns it on with its published weights and off without, and no state dict records it. It multiplies the
input by about 0.45, so the first batch norm has then seen a fifth of the variance.
"""

import torch
from torch import nn

from whyood.errors import WhyoodError
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.fingerprints import make_synthetic_images

ARCHITECTURES = ("inception_v3", "googlenet")
# The variance that the first batch norm saw, as a share of what images of ordinary contrast give without rescaling.
# Sets of photographs give 1 to 1.5 without it, and so 0.2 to 0.3 with it.
_MOST_WITH_RESCALING = 0.45
_LEAST_WITHOUT_RESCALING = 0.6


def infer_transform_input(module: nn.Module, preprocess: Preprocess, name: str) -> bool:
    """Tell from a loaded model's first batch norm whether its inputs were rescaled.

    Raises:
        WhyoodError: The statistics suit either.
    """
    convolution = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    norm = next(layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d))
    if convolution.weight.size(1) != 3 or preprocess.channels != 3:
        return False
    if not norm.num_batches_tracked:  # frozen throughout, so the statistics are the published ones
        return True
    assert norm.running_var is not None
    inputs = preprocess.normalise(torch.stack([preprocess(image) for image in make_synthetic_images(8)]))
    with torch.no_grad():
        share = float(norm.running_var.sum() / convolution(inputs).var((0, 2, 3)).sum())
    if _MOST_WITH_RESCALING < share < _LEAST_WITHOUT_RESCALING:
        raise WhyoodError(
            f"the weights don't show whether {name} was trained with transform_input: build the model in a function, "
            "and give --model file.py:factory"
        )
    return share <= _MOST_WITH_RESCALING

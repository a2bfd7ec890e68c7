"""Why int8 is not offered: how far rounding to it moves the features, beside bfloat16.

Weights have a scale for each output, and activations one for each token, or for each image in a convolution.
"""

import torch

from benchmarks.common.tables import print_table
from benchmarks.speed.peer_jobs import RESNET
from tests.support import data
from whyood.images import decode
from whyood.models.backbone import open_backbone
from whyood.models.runtime.devices import relative_error
from whyood.models.runtime.reference import HookedForward


def int8():
    print_table("Model|Error in features, bfloat16|Rounded to int8", [rounded(model) for model in (None, RESNET)])


def rounded(model):
    """Without any int8 kernel: each layer's weights and inputs are rounded, and multiplied in float32."""
    backbone = open_backbone(model, precision="bfloat16")
    network, images = backbone.network, data.images("imagenette/test.parquet", per_class=1)
    pixels = torch.stack([network.preprocess(decode(sample.data).image) for sample in images])
    half, plain = network.run(pixels).features, HookedForward(network.module, network.layers.head)
    exact = plain(network.normalise(pixels), {})

    def coarse(values, start):
        levels = 255 if values.min() >= 0 else 127
        scale = values.abs().amax(tuple(range(start, values.ndim)), keepdim=True).clamp_min(1e-12) / levels
        return (values / scale).round() * scale

    for name, layer in network.module.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and name != network.layers.head:
            layer.weight.copy_(coarse(layer.weight, 1))
            layer.register_forward_pre_hook(lambda _, inputs: coarse(inputs[0], 2 if inputs[0].ndim == 3 else 1))
    errors = (relative_error(found, exact) for found in (half, plain(network.normalise(pixels), {})))
    return [backbone.origin.name, *(f"{error:.1%}" for error in errors)]


PARTS = [int8]

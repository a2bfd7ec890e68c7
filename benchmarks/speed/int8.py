"""Why int8 is not offered: the default with every linear layer in int8, beside bfloat16.

Weights have a scale for each output and activations one for each token, which is as exact as plain int8 gets.
"""

from contextlib import ExitStack
from unittest import mock

import torch

from benchmarks import data
from benchmarks.speed.measuring import seconds, table
from benchmarks.speed.peer_jobs import RESNET
from benchmarks.speed.precision import TEST, TRAIN, judged, spaced
from whyood import Monitor
from whyood.images import decode
from whyood.models import kernels, network
from whyood.models.backbone import open_backbone
from whyood.models.speedup import Hooked
from whyood.models.tape import Step

_TASKS = ("living-dining",)


def quantised(values):
    scale = values.abs().amax(-1, keepdim=True).clamp_min(1e-12) / 127
    return (values / scale).round_(), scale


def linear(step, rest, precision):
    source, weight, bias = step.args
    weight, scales = quantised(weight)
    packed = torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), [source.shape[:-1].numel(), source.shape[-1]])
    layer = (packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.int64), None, 1.0, 0, torch.float32)

    def multiply(inputs):
        tokens, scale = quantised(inputs)
        tokens = tokens.add_(128).to(torch.uint8)  # oneDNN has no fast kernel for signed inputs without AMX
        return torch.ops.onednn.qlinear_pointwise(tokens, 1.0, 128, *layer, "none", [], "").mul_(scale).add_(bias)

    return Step(multiply, (source,), results=step.results)


def int8():
    rows = []
    for name in _TASKS:
        train, *sides = map(spaced, data.task(name), (TRAIN, TEST, TEST))
        exact = Monitor(precision="float32").fit(train)
        auroc, verdicts, _ = judged(exact, sides)
        plain = exact._judge.panel.network
        pixels = torch.stack([plain.preprocess(decode(sample.data).image) for sample in spaced(train, 32)])
        features = plain.run(pixels).features
        for kind in ("bfloat16", "int8"):
            with ExitStack() as patches:
                if kind == "int8":
                    patches.enter_context(mock.patch.dict(kernels._REWRITES, linear=linear))
                    patches.enter_context(mock.patch.dict(network.TOLERANCE, {torch.bfloat16: 1.0}))
                monitor = Monitor(precision="bfloat16", cache=kind != "int8").fit(train)
            own = monitor._judge.panel.network
            error = network.relative_error(own.run(pixels).features, features)
            rate = len(pixels) / seconds(lambda own=own, pixels=pixels: own.run(pixels))
            found, same, _ = judged(monitor, sides)
            rows.append(
                [name, kind, f"{rate:.0f}", f"{error:.1%}", f"{found - auroc:+.2f}", f"{(same == verdicts).mean():.1%}"]
            )
    table("Task|Precision|Images/s|Error in features|Change in AUROC|Same verdict as float32", rows)
    table("Model|Error in features, bfloat16|Rounded to int8", [rounded(model) for model in (None, RESNET)])


def rounded(model):
    """Without any int8 kernel: each layer's weights and inputs are rounded, and multiplied in float32."""
    backbone = open_backbone(model, precision="bfloat16")
    own, images = backbone.network, data.images("imagenette/test.parquet", per_class=1)
    pixels = torch.stack([own.preprocess(decode(sample.data).image) for sample in images])
    half, plain = own.run(pixels).features, Hooked(own.module, own.layers.head)
    exact = plain(own.inputs(pixels), {})

    def coarse(values, start):
        levels = 255 if values.min() >= 0 else 127
        scale = values.abs().amax(tuple(range(start, values.ndim)), keepdim=True).clamp_min(1e-12) / levels
        return (values / scale).round() * scale

    for name, layer in own.module.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and name != own.layers.head:
            layer.weight.copy_(coarse(layer.weight, 1))
            layer.register_forward_pre_hook(lambda _, inputs: coarse(inputs[0], 2 if inputs[0].ndim == 3 else 1))
    errors = (network.relative_error(found, exact) for found in (half, plain(own.inputs(pixels), {})))
    return [backbone.origin.name, *(f"{error:.1%}" for error in errors)]

"""The bare model in each runtime and precision, on pixels that are ready."""

import torch

from benchmarks.common import inputs
from benchmarks.common.tables import print_table
from benchmarks.common.timing import seconds
from benchmarks.speed.peer_jobs import RESNET
from whyood.images import decode
from whyood.models.backbone import open_backbone

WAYS = [("int8", True), ("float32", True), ("bfloat16", False), ("float32", False)]


def measure(model, precision, large_job):
    network = open_backbone(model, precision=precision, device="cpu").network
    if large_job:
        network.prepare(None)
    paths = sorted(inputs.photos("train", 200).rglob("*.jpg"))[:32]
    pixels = torch.stack([network.preprocess(decode(path).image) for path in paths])
    return f"{network.runtime}, {network.dtype}", len(paths) / seconds(lambda: network.run(pixels), 3)


def runtimes():
    rows = []
    for way in WAYS:
        (name, small), (_, resnet) = (measure(model, *way) for model in (None, RESNET))
        rows.append([name.replace("torch.", ""), f"{small:.0f}", f"{resnet:.0f}"])
    print_table("Runtime|DINOv2-small, images/s|ResNet-50, images/s", rows)


PARTS = [runtimes]

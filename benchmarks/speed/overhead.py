"""What a loaded monitor adds to the bare model, and what the cache saves."""

import os
import tempfile
from unittest import mock

import torch

from benchmarks.common import inputs
from benchmarks.common.tables import print_table
from benchmarks.common.timing import seconds
from benchmarks.speed.peer_jobs import RESNET
from whyood import Monitor
from whyood.images import decode
from whyood.models.backbone import open_backbone

_IMAGES, _ROUNDS = 320, 4


def measured(name, monitor, paths):
    """The bare model is the same fast runtime, on pixels that are ready. The two take turns, to share any noise."""
    network = open_backbone(monitor.options.model).network
    pixels = torch.stack([network.preprocess(decode(path).image) for path in paths])
    size = len(paths) // _ROUNDS
    bare = whole = 0
    for part in (slice(start, start + size) for start in range(0, len(paths), size)):
        bare += seconds(lambda part=part: network.run(pixels[part]))
        whole += seconds(lambda part=part: monitor.score(paths[part]))
    again = seconds(lambda: monitor.score(paths), 3)
    pairs = [
        (seconds(lambda: network.run(pixels[:1])), seconds(lambda p=path: monitor.score(p))) for path in paths[:41]
    ]
    alone, one = torch.tensor(pairs).median(0).values.tolist()
    rates = [f"{len(paths) / taken:,.0f}" for taken in (bare, whole, again)]
    single = [f"{1e3 * alone:.1f} ms", f"{1e3 * one:.1f} ms ({one / alone:.2f}x)"]
    return [name, rates[0], f"{rates[1]} ({bare / whole:.0%})", f"{rates[2]} ({whole / again:.0f}x)", *single]


def overhead():
    normal, paths = inputs.photos("train", 200), sorted(inputs.photos("test", _IMAGES).rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as cold, mock.patch.dict(os.environ, WHYOOD_CACHE=cold):
        rows = [
            measured("Default", Monitor().fit(normal), paths),
            measured("ResNet-50, knn", Monitor(RESNET, "knn").fit(normal, labels="none", unseen=True), paths),
        ]
    print_table("Monitor|Bare model, images/s|Files to table|From the cache|One image, bare|One image, monitor", rows)


PARTS = [overhead]

"""A tiny classifier and images for it, on which any sound method tells normal from unusual."""

import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from whyood.detectors.base import Context, Detector
from whyood.models.network import Network
from whyood.models.preprocess import Preprocess
from whyood.signals.detections import Detections
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_SIDE = 16
_COLOURS = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, -0.5]])
_CLASSES = ("red", "green", "blue", "yellow")
_VOCABULARY = tuple(f"thing {number}" for number in range(16))


@dataclass(frozen=True)
class Fixture:
    """Signals of training, fresh normal and unusual images, and the context to fit in."""

    train: Signals
    normal: Signals
    unusual: Signals
    context: Context


def make_fixture(detector: Detector, seed: int = 0) -> Fixture:
    """Make the fixture. Normal images have a patch of their class's colour, and unusual ones are a dull grey."""
    network, *shared = _make_shared_parts(seed)
    # Copies, so that a detector that changes its input spoils no other check.
    parts = [part[torch.arange(len(part))] for part in shared]
    if Need.OBJECTS in detector.needs | detector.wants:
        parts = [replace(part, objects=copy.deepcopy(part.objects)) for part in parts]
    if taps := detector.taps:
        parts = [replace(part, taps=network.run(part.require("pixels"), taps=taps).taps) for part in parts]
    train, normal, unusual, examples = parts
    ood = Store(examples) if detector.uses_ood else None
    return Fixture(train, normal, unusual, Context(copy.deepcopy(network.head), network, _CLASSES, _VOCABULARY, ood))


@cache
def _make_shared_parts(seed: int) -> tuple[Network, Signals, Signals, Signals, Signals]:
    random = torch.Generator().manual_seed(seed)
    network = Network(_make_classifier(random), Preprocess((_SIDE, _SIDE), mean=(0.5,), std=(0.5,)))
    head = network.head
    assert head is not None

    def signals(count: int, normal: bool) -> Signals:
        labels = torch.arange(count) % len(_CLASSES)
        found = network.run(_make_images(labels if normal else None, count, random), ~Need.NOTHING)
        return replace(
            found,
            logits=head(found.require("features")),
            labels=labels if normal else None,
            objects=[_make_objects(int(label) if normal else None, random) for label in labels],
            digests=torch.randint(1 << 62, (count,), generator=random),
            paths=[f"image {number}" for number in range(count)],
        )

    return network, signals(240, True), signals(40, True), signals(40, False), signals(80, False)


def _make_images(labels: Tensor | None, count: int, random: torch.Generator) -> Tensor:
    values = torch.randn(count, 3, _SIDE, _SIDE, generator=random) * 0.05
    if labels is None:
        values -= 0.08
    for image, label in zip(values, [] if labels is None else labels, strict=False):
        top, left = torch.randint(_SIDE - 10, (2,), generator=random).tolist()
        strength = 0.75 + 0.15 * torch.rand((), generator=random)
        image[:, top : top + 10, left : left + 10] += strength * _COLOURS[label].view(3, 1, 1)
    return ((values + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)


def _make_objects(label: int | None, random: torch.Generator) -> Detections:
    """Two or three things that go with the class, or six that go with none."""
    if label is None:
        concepts = 8 + torch.randperm(8, generator=random)[:6]
    else:
        concepts = torch.tensor([label, 4 + label, (label + 1) % 4])[: int(torch.randint(2, 4, (), generator=random))]
    corners = torch.rand(len(concepts), 2, generator=random) * _SIDE / 2
    scores = 0.7 + 0.3 * torch.rand(len(concepts), generator=random)
    boxes = np.hstack([corners, corners + _SIDE / 2])
    return Detections(boxes, concepts.numpy(), scores.numpy(), (_SIDE, _SIDE))


def _make_classifier(random: torch.Generator) -> nn.Module:
    """Random filters without biases, and a head that points at each class's mean features."""
    with torch.random.fork_rng(devices=[]):
        first, second = nn.Conv2d(3, 24, 1, bias=False), nn.Conv2d(24, 64, 1, bias=False)
        head = nn.Linear(64, len(_CLASSES))
    pool = nn.AvgPool2d(2)
    body = [first, nn.ReLU(), pool, second, nn.ReLU(), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    with torch.no_grad():
        for layer in (first, second):
            layer.weight.normal_(std=layer.in_channels**-0.5, generator=random)
        means = nn.Sequential(*body)(_COLOURS.view(-1, 3, 1, 1).expand(-1, -1, 4, 4) / 3)
        head.weight.copy_(8 * torch.linalg.pinv(means).T)
        head.bias.zero_()
    return nn.Sequential(*body, head)

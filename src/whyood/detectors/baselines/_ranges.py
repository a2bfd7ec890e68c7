"""What Gram and FNRD share: each class's range of values in several layers."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.statistics import Ranges
from whyood.errors import UnsuitedError
from whyood.signals.signals import Signals
from whyood.signals.store import Store

Bounds = list[tuple[Tensor, Tensor]]
"""For each layer, the least and greatest values (classes, width)."""


def fit_class_ranges(data: Store, layers: Callable[[Signals], list[Tensor]]) -> tuple[Tensor, Bounds]:
    """The classes in `data`, and their bounds in each of a batch's `layers`."""
    ranges: dict[int, Ranges] = defaultdict(Ranges)
    for batch in data.batches():
        for position, layer in enumerate(layers(batch)):
            ranges[position].update(layer, batch.require("labels"))
    found = [layer.compute() for layer in ranges.values()]
    index_predicted_class(data.take(slice(1)), found[0].classes)  # refuses now what scoring would
    return found[0].classes, [(layer.low, layer.high) for layer in found]


def index_predicted_class(signals: Signals, classes: Tensor) -> Tensor:
    """Where each image's predicted class is among `classes`. With only one, no logits are needed."""
    if len(classes) == 1:
        return torch.zeros(len(signals), dtype=torch.int64)
    if signals.logits is None:
        raise UnsuitedError("needs logits to choose among several classes: pass logits= or head=")
    return predict_classes(signals.logits, classes)


def pair_with_ranges(layers: list[Tensor], bounds: Bounds, indices: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each layer's values, with copies of the bounds of each image's class."""
    given, fitted = [layer.shape[1] for layer in layers], [low.shape[1] for low, _ in bounds]
    if given != fitted:
        raise UnsuitedError(f"was fitted on layers that give {fitted} values, not {given}")
    for layer, (low, high) in zip(layers, bounds, strict=True):
        yield layer, low.index_select(0, indices), high.index_select(0, indices)

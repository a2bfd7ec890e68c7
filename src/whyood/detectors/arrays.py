"""Turning the arrays that a user already has into `Signals`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.signals.detections import Detections
from whyood.signals.signals import Signals, Tap

Array = Tensor | ArrayLike
"""A tensor, a NumPy array, or anything else that NumPy can convert."""

_SHAPES = {2: "(images, values)", 4: "(images, channels, height, width)"}
_NUMERIC = "biuf"


@dataclass(frozen=True)
class Arrays:
    """The arrays that a user gave to `Detector.fit` or `Detector.score`, not yet checked."""

    features: Array | None = None
    logits: Array | None = None
    maps: Array | None = None
    pixels: Array | None = None
    layers: Sequence[Array] | None = None
    objects: Sequence[Detections] | None = None
    labels: Array | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def to_signals(self, taps: Sequence[Tap] = ()) -> Signals:
        """Check shapes and lengths, and convert. `taps` reduce the `layers` as they would in a model."""
        inner = [_as_floats(layer, "layers", 4) for layer in self.layers or ()]
        signals = Signals(
            features=None if self.features is None else _as_floats(self.features, "features", 2),
            logits=None if self.logits is None else _as_floats(self.logits, "logits", 2),
            maps=None if self.maps is None else _as_floats(self.maps, "maps", 4),
            pixels=None if self.pixels is None else torch.as_tensor(self.pixels).detach().cpu(),
            objects=self.objects,
            labels=None if self.labels is None else _as_class_numbers(self.labels),
            taps={tap.key: [tap.reduce(layer) for layer in inner] for tap in taps if inner and not tap.zoomed},
        )
        lengths = {name: len(column) for name, column in signals.columns().items()}
        lengths |= {f"layer {number}": len(layer) for number, layer in enumerate(inner)}
        if len(set(lengths.values())) > 1:
            raise WhyoodError("the arrays differ in length: " + ", ".join(f"{k} {v}" for k, v in lengths.items()))
        return signals


def is_finite(signals: Signals) -> bool:
    """Tell whether the signals are free of NaN and infinity, from one sum of each tensor."""
    return all(math.isfinite(tensor.sum()) for tensor in signals.list_model_outputs())


def require_finite(signals: Signals) -> None:
    """Raise WhyoodError, naming the first row that holds NaN or infinity."""
    if not is_finite(signals):
        bad = (~signals.find_finite_rows()).nonzero()
        if len(bad):
            raise WhyoodError(f"row {int(bad[0])} holds NaN or infinity")


def require_all_named(labels: Any, classes: int) -> None:
    """Refuse labels that are names, unless there is one for each logit. In sorted order they stand for the logits."""
    if labels is not None and not isinstance(labels, Tensor) and np.asarray(labels).dtype.kind not in _NUMERIC:
        count = len(np.unique(labels))
        if count != classes:
            raise WhyoodError(f"can't match {count} class names to {classes} logits: give labels as logit numbers")


def _as_floats(values: Any, name: str, axes: int) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise WhyoodError(f"{name} must be an array of numbers") from error
    if values.ndim != axes or 0 in values.shape[1:]:
        raise WhyoodError(f"{name} must have the shape {_SHAPES[axes]}, not {tuple(values.shape)}")
    return values.detach().to("cpu", torch.float32)


def _as_class_numbers(labels: Any) -> Tensor:
    """Turn labels into class numbers. Whole numbers are kept, gaps and all, and names are numbered in sorted order."""
    values = labels.numpy(force=True) if isinstance(labels, Tensor) else np.asarray(labels)
    if values.ndim != 1:
        raise WhyoodError(f"labels must have the shape (images,), not {values.shape}")
    if values.dtype.kind not in _NUMERIC:
        try:
            values = np.unique(values, return_inverse=True)[1]
        except TypeError as error:
            raise WhyoodError("labels must be names or numbers, with none missing") from error
    if not (values >= 0).all() or (values.dtype.kind == "f" and (values % 1).any()):
        raise WhyoodError("labels must be names, or whole numbers from 0 up")
    return torch.from_numpy(values.astype(np.int64))

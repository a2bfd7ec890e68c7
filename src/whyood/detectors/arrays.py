"""Turning the arrays that a user already has into `Signals`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.errors import UsageError, WhyoodError
from whyood.signals.detections import Detections
from whyood.signals.signals import Signals, Tap

_SHAPES = {2: "(images, values)", 4: "(images, channels, height, width)"}
_NUMERIC = "biuf"


def as_signals(
    taps: Sequence[Tap] = (),
    *,
    features: Any = None,
    logits: Any = None,
    maps: Any = None,
    pixels: Any = None,
    layers: Sequence[Any] | None = None,
    objects: Sequence[Detections] | None = None,
    labels: Any = None,
    **unknown: Any,
) -> Signals:
    """Check shapes and lengths. `layers` are inner maps, which `taps` reduce as they would in a model."""
    if unknown:
        known = "features, logits, maps, pixels, layers, objects or labels"
        raise UsageError(f"there is no array called {next(iter(unknown))!r}: give {known}")
    inner = [_floats(layer, "layers", 4) for layer in layers or ()]
    signals = Signals(
        features=None if features is None else _floats(features, "features", 2),
        logits=None if logits is None else _floats(logits, "logits", 2),
        maps=None if maps is None else _floats(maps, "maps", 4),
        pixels=None if pixels is None else torch.as_tensor(pixels),
        objects=objects,
        labels=None if labels is None else _class_numbers(labels),
        taps={tap.key: [tap.reduce(layer) for layer in inner] for tap in taps if inner},
    )
    lengths = {name: len(column) for name, column in vars(signals).items() if column is not None and name != "taps"}
    lengths |= {f"layer {number}": len(layer) for number, layer in enumerate(inner)}
    if len(set(lengths.values())) > 1:
        raise WhyoodError("the arrays differ in length: " + ", ".join(f"{k} {v}" for k, v in lengths.items()))
    return signals


def is_finite(signals: Signals) -> bool:
    """One total a tensor shows whether it holds any NaN or infinity."""
    return all(math.isfinite(tensor.sum()) for tensor in signals.measured())


def require_finite(signals: Signals) -> None:
    """Name the first row that holds NaN or infinity."""
    if not is_finite(signals):
        bad = (~signals.finite_rows()).nonzero()
        if len(bad):
            raise WhyoodError(f"row {int(bad[0])} holds NaN or infinity")


def require_all_named(labels: Any, classes: int) -> None:
    """Names in sorted order stand for the logits in theirs, which is a guess unless there is one for each."""
    if labels is not None and not isinstance(labels, Tensor) and np.asarray(labels).dtype.kind not in _NUMERIC:
        count = len(np.unique(labels))
        if count != classes:
            raise WhyoodError(f"can't match {count} class names to {classes} logits: give labels as logit numbers")


def _floats(values: Any, name: str, axes: int) -> Tensor:
    if not isinstance(values, Tensor):
        try:
            values = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise WhyoodError(f"{name} must be an array of numbers") from error
    if values.ndim != axes or 0 in values.shape[1:]:
        raise WhyoodError(f"{name} must have the shape {_SHAPES[axes]}, not {tuple(values.shape)}")
    return values.detach().to("cpu", torch.float32)


def _class_numbers(labels: Any) -> Tensor:
    """Whole numbers are kept, gaps and all. Names are numbered in sorted order."""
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

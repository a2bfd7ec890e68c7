"""One image's signals as bytes, for the cache and for a cluster's workers to send."""

import json
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from whyood.models.runtime.precision import format_dtype
from whyood.signals.detections import Detections


def encode(value: Tensor | list[Tensor] | Detections | bytes) -> bytes:
    """Encode one output as a line of JSON that gives its kind, types and shapes, and then the raw values."""
    if isinstance(value, bytes):
        return _format_header("bytes", (), ()) + value
    extra: tuple[Any, ...] = ()
    if isinstance(value, Detections):
        kind, extra = "detections", (*value.size, value.threshold)
        tensors = [torch.tensor(part) for part in (value.boxes, value.concepts, value.scores)]
    else:
        kind, tensors = ("list", value) if isinstance(value, list) else ("tensor", [value])
    raw = ((part.view(torch.int16) if part.dtype == torch.bfloat16 else part).numpy().tobytes() for part in tensors)
    return b"".join([_format_header(kind, tuple((part.dtype, part.shape) for part in tensors), extra), *raw])


def decode(data: bytes) -> Any:
    """Decode what `encode` gave."""
    start = data.index(b"\n") + 1
    kind, layout, extra = _parse_header(data[:start])
    if kind == "bytes":
        return data[start:]
    tensors = []
    for dtype, shape, size in layout:
        raw, start = bytearray(memoryview(data)[start : start + size]), start + size
        tensors.append(torch.frombuffer(raw, dtype=dtype).view(shape) if size else torch.empty(shape, dtype=dtype))
    if kind == "detections":
        boxes, concepts, scores = (tensor.numpy() for tensor in tensors)
        return Detections(boxes, concepts, scores, (extra[0], extra[1]), extra[2])
    return tensors if kind == "list" else tensors[0]


@lru_cache
def _format_header(kind: str, layout: tuple[tuple[torch.dtype, torch.Size], ...], extra: tuple[Any, ...]) -> bytes:
    return json.dumps([kind, [(format_dtype(dtype), shape) for dtype, shape in layout], extra]).encode() + b"\n"


@lru_cache
def _parse_header(line: bytes) -> tuple[str, list[tuple[torch.dtype, list[int], int]], list[Any]]:
    kind, layout, extra = json.loads(line)
    typed = [(getattr(torch, name), shape) for name, shape in layout]
    return kind, [(dtype, shape, prod(shape) * dtype.itemsize) for dtype, shape in typed], extra

"""One image's signals as named bytes, for the cache."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.models.detections import Detections


def encode(value: Tensor | list[Tensor] | Detections | bytes) -> bytes:
    """A line of JSON that gives the kind, types and shapes, and then the raw values."""
    if isinstance(value, bytes):
        return b'["bytes", [], []]\n' + value
    extra: list[Any] = []
    if isinstance(value, Detections):
        kind, extra = "detections", [*value.size, value.threshold]
        tensors = [torch.tensor(part) for part in (value.boxes, value.concepts, value.scores)]
    else:
        kind, tensors = ("list", value) if isinstance(value, list) else ("tensor", [value])
    layout = [(str(tensor.dtype).removeprefix("torch."), tensor.shape) for tensor in tensors]
    raw = (tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data for tensor in tensors if tensor.numel())
    return b"".join([json.dumps([kind, layout, extra]).encode(), b"\n", *raw])


def decode(data: bytes) -> Any:
    start = data.index(b"\n") + 1
    kind, layout, extra = json.loads(data[:start])
    if kind == "bytes":
        return data[start:]
    tensors = []
    for dtype, shape in layout:
        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        if tensor.numel():
            tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(data, np.uint8, tensor.nbytes, start)
        start += tensor.nbytes
        tensors.append(tensor)
    if kind == "detections":
        boxes, concepts, scores = (tensor.numpy() for tensor in tensors)
        return Detections(boxes, concepts, scores, (extra[0], extra[1]), extra[2])
    return tensors if kind == "list" else tensors[0]

"""The one-file format: safetensors for the arrays, and JSON for the tree that holds them.

A tree is made of dicts with string keys, lists, tuples, JSON values, bytes, tensors and numeric NumPy
arrays. Reading one runs no code and builds no other type. docs/format.md describes the layout.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from whyood.errors import WhyoodError, first_line
from whyood.files import StrPath, atomic_write

VERSION = 1


def write_archive(path: StrPath, kind: str, tree: Any) -> None:
    """Write `tree` atomically. `kind` names what it describes, such as "monitor"."""
    packer = _Packer()
    text = json.dumps(packer.pack(tree)).encode()
    tensors = {**packer.tensors, "tree": _as_tensor(text), "blobs": _as_tensor(bytes(packer.blobs))}
    metadata = {"format": f"whyood-{kind}", "version": str(VERSION), "sha256": _checksum(tensors)}
    with atomic_write(path) as stream:
        stream.write(safetensors.torch.save(tensors, metadata))


def read_archive(path: StrPath, kind: str) -> Any:
    """Read back what `write_archive` wrote, refusing a file that is damaged or of another kind."""
    if not Path(path).is_file():
        raise WhyoodError(f"there is no {kind} file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as stored:
            _check_header(stored.metadata() or {}, path, kind)
            # Cloned, so that nothing depends on the mapped file once it is closed.
            tensors = {name: stored.get_tensor(name).clone() for name in list(stored.keys())}
            if stored.metadata().get("sha256") != _checksum(tensors):
                raise WhyoodError(f"{path} is damaged: its contents don't match its checksum")
        tree = json.loads(tensors["tree"].numpy().tobytes())
        return _unpack(tree, tensors, tensors["blobs"].numpy().tobytes())
    except WhyoodError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise WhyoodError(f"{path} is damaged, or is not a whyood {kind}: {first_line(error)}") from error


def _check_header(metadata: dict[str, str], path: StrPath, kind: str) -> None:
    if metadata.get("format") != f"whyood-{kind}":
        raise WhyoodError(f"{path} is not a whyood {kind}")
    if metadata.get("version") != str(VERSION):
        raise WhyoodError(
            f"{path} has format version {metadata.get('version')!r}, and this whyood reads version "
            f"{VERSION}: upgrade whyood"
        )


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


class _Packer:
    """Turns a tree into JSON. An array or a run of bytes that occurs twice is stored once."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.blobs = bytearray()
        self._names: dict[int, str] = {}
        self._offsets: dict[bytes, int] = {}

    def pack(self, node: Any) -> Any:
        if isinstance(node, np.generic):
            return node.item()
        if node is None or isinstance(node, str | int | float):
            return node
        if isinstance(node, list):
            return [self.pack(item) for item in node]
        if isinstance(node, tuple):
            return {"tuple": [self.pack(item) for item in node]}
        if isinstance(node, dict) and all(isinstance(key, str) for key in node):
            return {"dict": {key: self.pack(item) for key, item in node.items()}}
        if isinstance(node, bytes):
            if node not in self._offsets:
                self._offsets[node] = len(self.blobs)
                self.blobs += node
            return {"bytes": [self._offsets[node], len(node)]}
        if isinstance(node, Tensor):
            return {"tensor": self._keep(node)}
        if isinstance(node, np.ndarray) and node.dtype.kind in "biuf":
            return {"array": self._keep(node)}
        raise WhyoodError(
            f"can't save a {type(node).__name__}: learned state must be tensors, numeric arrays, bytes, "
            "numbers and strings, in lists, tuples, and dicts with string keys"
        )

    def _keep(self, array: Tensor | np.ndarray) -> str:
        if id(array) not in self._names:
            name = self._names[id(array)] = f"t{len(self._names)}"
            tensor = array.detach().cpu() if isinstance(array, Tensor) else torch.from_numpy(array.copy())
            self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
        return self._names[id(array)]


def _unpack(node: Any, tensors: dict[str, Tensor], blobs: bytes) -> Any:
    match node:
        case list():
            return [_unpack(item, tensors, blobs) for item in node]
        case {"tuple": items}:
            return tuple(_unpack(list(items), tensors, blobs))
        case {"dict": items}:
            return {key: _unpack(item, tensors, blobs) for key, item in dict(items).items()}
        case {"bytes": [start, length]}:
            return blobs[start : start + length]
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
    return node

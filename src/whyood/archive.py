"""The one-file format: safetensors for the arrays, and JSON for the tree that holds them.

A tree is made of dicts with string keys, lists, tuples, JSON values, bytes, tensors and numeric NumPy
arrays. Reading one runs no code and builds no other type. docs/format.md describes the layout.
"""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from whyood.errors import WhyoodError, first_line
from whyood.io.atomic import StrPath, atomic_write, expand_home

VERSION = 2
MAX_BYTES = 16_000_000_000
MAX_TREE_BYTES = 64_000_000
MAX_ARRAYS = 100_000
MAX_DEPTH = 50


def write_archive(path: StrPath, kind: str, tree: Any) -> None:
    """Write `tree` atomically. `kind` names what it describes, such as "monitor"."""
    packer = _Packer()
    text = json.dumps(packer.pack(tree)).encode()
    tensors = {**packer.tensors, "tree": _bytes_to_tensor(text), "blobs": _bytes_to_tensor(bytes(packer.blobs))}
    _check_limits(path, sum(tensor.nbytes for tensor in tensors.values()), len(tensors), len(text))
    metadata = {"format": f"whyood-{kind}", "version": str(VERSION), "sha256": _compute_checksum(tensors)}
    with atomic_write(path) as stream:
        stream.write(safetensors.torch.save(tensors, metadata))


def read_archive(path: StrPath, kind: str) -> Any:
    """Read a file that `write_archive` wrote.

    Args:
        path: The file.
        kind: What it must hold: "monitor", "detector", "classifier" or "results".

    Returns:
        The tree of dicts, lists, tuples, arrays and plain values that was written.

    Raises:
        WhyoodError: The file is missing, damaged, past the limits, or of another kind or format version.
    """
    path = expand_home(path)
    if not path.is_file():
        raise WhyoodError(f"there is no {kind} file at {path}")
    try:
        size = path.stat().st_size
        _check_limits(path, size)
        with safetensors.safe_open(path, "pt") as stored:
            _check_header(stored.metadata() or {}, path, kind)
            names = list(stored.keys())
            _check_limits(path, size, len(names), stored.get_tensor("tree").nbytes)
            # Cloned, so that nothing depends on the mapped file once it is closed.
            tensors = {name: stored.get_tensor(name).clone() for name in names}
            if stored.metadata().get("sha256") != _compute_checksum(tensors):
                raise WhyoodError(f"{path} is damaged: its contents don't match its checksum")
        return _Unpacker(tensors).unpack(json.loads(tensors["tree"].numpy().tobytes()))
    except WhyoodError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise WhyoodError(f"{path} is damaged, or is not a whyood {kind} file: {first_line(error)}") from error


def _check_limits(path: StrPath, size: int, arrays: int = 0, tree: int = 0) -> None:
    limits = {"bytes": (size, MAX_BYTES), "arrays": (arrays, MAX_ARRAYS), "bytes of JSON": (tree, MAX_TREE_BYTES)}
    for unit, (found, most) in limits.items():
        if found > most:
            raise WhyoodError(f"{path} is over the limit of {most:,} {unit}, with {found:,}")


def _check_header(metadata: dict[str, str], path: StrPath, kind: str) -> None:
    if metadata.get("format") != f"whyood-{kind}":
        raise WhyoodError(f"{path} is not a whyood {kind} file")
    if metadata.get("version") not in [str(number) for number in range(1, VERSION + 1)]:
        raise WhyoodError(
            f"{path} has format version {metadata.get('version')!r}, and this whyood reads up to version "
            f"{VERSION}: upgrade whyood"
        )


def _bytes_to_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _compute_checksum(tensors: dict[str, Tensor]) -> str:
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


class _Unpacker:
    """Turns JSON back into a tree. Nothing is copied twice, so a small file can't unpack to a large tree."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors, self._blobs = tensors, tensors["blobs"].numpy().tobytes()
        self._runs: dict[tuple[int, int], bytes] = {}
        self._unread = len(self._blobs)

    def unpack(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over the limit of {MAX_DEPTH} deep")
        match node:
            case list():
                return [self.unpack(item, depth + 1) for item in node]
            case {"tuple": list(items)}:
                return tuple(self.unpack(items, depth))
            case {"dict": dict(items)}:
                return {key: self.unpack(item, depth + 1) for key, item in items.items()}
            case {"bytes": [int(start), int(length)]}:
                return self._run(start, length)
            case {"tensor": str(name)}:
                return self._tensors[name]
            case {"array": str(name)}:
                return self._tensors[name].numpy()
            case dict():
                raise ValueError("it has a node of an unknown kind")
        return node

    def _run(self, start: int, length: int) -> bytes:
        if (start, length) not in self._runs:
            self._unread -= length
            if self._unread < 0 or not 0 <= start <= start + length <= len(self._blobs):
                raise ValueError("its runs of bytes overlap, or lie outside it")
            self._runs[start, length] = self._blobs[start : start + length]
        return self._runs[start, length]

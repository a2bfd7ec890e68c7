"""A column that grows in memory, then in a temporary file, and is read back without all of it becoming resident."""

import mmap
import os
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

from whyood.errors import WhyoodError

_MEMORY_BYTES = 8 << 20
_RESIDENT_BYTES = 16 << 20


class _Mapping(mmap.mmap):
    """Touching one byte can make 2 MB resident, so scattered rows are read from the file instead."""

    def __init__(self, descriptor: int, length: int) -> None:
        self._descriptor, self._shown = os.dup(descriptor), 0
        weakref.finalize(self, os.close, self._descriptor)

    def show(self, size: int) -> None:
        """Call this before using a run of `size` bytes. Pages given back stay in the system's file cache."""
        self._shown += size
        if self._shown > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)
            self._shown = size

    def copy(self, start: int, into: memoryview) -> None:
        if not hasattr(os, "preadv") or os.preadv(self._descriptor, [into], start) < len(into):
            into[:] = self[start : start + len(into)]


_mappings: weakref.WeakValueDictionary[int, _Mapping] = weakref.WeakValueDictionary()
"""By the address of the tensor that reads each."""


def rows_of(column: Tensor, rows: slice | Tensor, out: Tensor | None = None) -> Tensor:
    """Some rows of any tensor. A slice shares memory; row numbers make a copy, in `out` if that is given."""
    mapping = _mappings.get(column.data_ptr())
    if isinstance(rows, slice):
        if mapping is not None:
            mapping.show(column[rows].nbytes)
        return column[rows]
    if mapping is None or not len(rows) or not column.is_contiguous() or rows.min() < 0 or rows.max() >= len(column):
        return torch.index_select(column, 0, rows, out=out)
    shape, size = (len(rows), *column.shape[1:]), column[0].nbytes
    out = column.new_empty(shape) if out is None else out
    raw = out.view(-1).view(torch.uint8).numpy().data
    for place, row in enumerate(rows.tolist()):
        mapping.copy(row * size, raw[place * size : (place + 1) * size])
    return out


class Spool:
    """Tensors and bytes may go to the file, and anything else stays in a list."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._ends = array("q", [0])
        self._like: Tensor | None = None
        self._count = 0
        self._memory = bytearray()
        self._file: Any = None

    def extend(self, values: Tensor | Sequence[Any]) -> None:
        self._count += len(values)
        if isinstance(values, Tensor):
            like = torch.empty((0, *values.shape[1:]), dtype=values.dtype)
            if self._like is not None and (like.shape, like.dtype) != (self._like.shape, self._like.dtype):
                raise WhyoodError("the inputs mix preprocessed tensors with images: give one kind")
            self._like = like
            if values.numel():
                self._write(values.contiguous().view(-1).view(torch.uint8).numpy().data)
        elif values and isinstance(values[0], bytes):
            for value in values:
                self._write(value)
                self._ends.append(self._ends[-1] + len(value))
        else:
            self._items.extend(values)

    def _write(self, data: bytes | memoryview) -> None:
        self._memory += data
        if len(self._memory) > _MEMORY_BYTES:
            self._spill()

    def _spill(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (closed in finish)
            self._file.write(self._memory)
            self._file.flush()
        except OSError as error:
            raise WhyoodError(
                f"can't keep features in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a folder "
                "with more room"
            ) from error
        self._memory = bytearray()

    def finish(self) -> Any:
        buffer: bytearray | _Mapping = self._memory
        if self._file:
            self._spill()
            with self._file:
                buffer = _Mapping(self._file.fileno(), 0)
        if self._like is None:
            return _Blobs(buffer, self._ends) if len(self._ends) > 1 else self._items
        shape = (self._count, *self._like.shape[1:])
        if not len(buffer):
            return self._like.new_empty(shape)
        column = torch.frombuffer(buffer, dtype=self._like.dtype).view(shape)
        if isinstance(buffer, _Mapping):
            _mappings[column.data_ptr()] = buffer
        return column


class _Blobs(Sequence[bytes]):
    """Runs of bytes laid end to end."""

    def __init__(self, buffer: bytearray | _Mapping, bounds: Sequence[int]) -> None:
        self._buffer, self._bounds = buffer, bounds

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes]:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[number] for number in row]
        start, end = self._bounds[row], self._bounds[row + 1]
        if not isinstance(self._buffer, _Mapping):
            return bytes(self._buffer[start:end])
        self._buffer.copy(start, memoryview(found := bytearray(end - start)))
        return bytes(found)

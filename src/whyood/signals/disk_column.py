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
_FILE_ATTRIBUTE = "_whyood_file"  # on a tensor that reads a `_MappedFile`


class _MappedFile(mmap.mmap):
    """A temporary file mapped into memory. Scattered rows are read instead: touching a byte can make 2 MB resident."""

    def __init__(self, descriptor: int, length: int) -> None:
        self._descriptor, self._touched = os.dup(descriptor), 0
        weakref.finalize(self, os.close, self._descriptor)

    def __reduce__(self) -> tuple[Any, ...]:
        """Become None in a copy or pickle of the tensor, which holds its values in memory."""
        return type(None), ()

    def release_pages(self, size: int) -> None:
        """Count a run of `size` bytes that is about to be used, and give the pages back once many have been."""
        self._touched += size
        if self._touched > _RESIDENT_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            self.madvise(mmap.MADV_DONTNEED)
            self._touched = size

    def copy(self, start: int, into: memoryview) -> None:
        if not hasattr(os, "preadv") or os.preadv(self._descriptor, [into], start) < len(into):
            into[:] = self[start : start + len(into)]


def read_column_rows(column: Tensor, rows: slice | Tensor, out: Tensor | None = None) -> Tensor:
    """Some rows of any tensor. A slice shares memory; row numbers make a copy, in `out` if that is given."""
    mapping = getattr(column, _FILE_ATTRIBUTE, None)
    if isinstance(rows, slice):
        if mapping is not None:
            mapping.release_pages(column[rows].nbytes)
        return column[rows]
    if mapping is None or not len(rows) or not column.is_contiguous() or rows.min() < 0 or rows.max() >= len(column):
        return torch.index_select(column, 0, rows, out=out)
    shape, size = (len(rows), *column.shape[1:]), column[0].nbytes
    out = column.new_empty(shape) if out is None else out
    raw = out.view(-1).view(torch.uint8).numpy().data
    for index, row in enumerate(rows.tolist()):
        mapping.copy(row * size, raw[index * size : (index + 1) * size])
    return out


class DiskColumn:
    """One column that is being collected. Tensors and bytes may go to a file, and anything else stays in a list."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._items: list[Any] = []
        self._ends = array("q", [0])
        self._like: Tensor | None = None
        self._count = 0
        self._memory = bytearray()
        self._file: Any = None

    def extend(self, values: Tensor | Sequence[Any]) -> None:
        """Add the values of one batch."""
        self._count += len(values)
        if isinstance(values, Tensor):
            like = torch.empty((0, *values.shape[1:]), dtype=values.dtype)
            if self._like is not None and (like.shape, like.dtype) != (self._like.shape, self._like.dtype):
                first, other = (f"{tuple(rows.shape[1:])} {rows.dtype}" for rows in (self._like, like))
                raise WhyoodError(f"the {self._name} of some images are {first}, and of others {other}")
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
        """Return the whole column, mapped from its file if it has one."""
        buffer: bytearray | _MappedFile = self._memory
        if self._file:
            self._spill()
            with self._file:
                buffer = _MappedFile(self._file.fileno(), 0)
        if self._like is None:
            return _ByteRuns(buffer, self._ends) if len(self._ends) > 1 else self._items
        shape = (self._count, *self._like.shape[1:])
        if not len(buffer):
            return self._like.new_empty(shape)
        column = torch.frombuffer(buffer, dtype=self._like.dtype).view(shape)
        if isinstance(buffer, _MappedFile):
            setattr(column, _FILE_ATTRIBUTE, buffer)
        return column


class _ByteRuns(Sequence[bytes]):
    """Runs of bytes laid end to end."""

    def __init__(self, buffer: bytearray | _MappedFile, bounds: Sequence[int]) -> None:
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
        if not isinstance(self._buffer, _MappedFile):
            return bytes(self._buffer[start:end])
        self._buffer.copy(start, memoryview(found := bytearray(end - start)))
        return bytes(found)

"""Signals of a whole set, which `fit` can read again and again without running a model."""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.models.signals import Need, Signals, Tap

_BATCH_BYTES = 16 << 20
_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class Store:
    """Some rows (None for all) of signals whose large columns may be mapped from disk."""

    signals: Signals
    rows: Tensor | None = None

    @classmethod
    def collect(cls, batches: Iterable[Signals]) -> "Store":
        """Join batches, moving each column that outgrows memory to a temporary file."""
        columns: dict[str, _Column] = defaultdict(_Column)
        taps: dict[str, dict[int, _Column]] = defaultdict(lambda: defaultdict(_Column))
        for batch in batches:
            for name, column in batch.columns().items():
                columns[name].extend(column)
            for key, layers in batch.taps.items():
                for position, layer in enumerate(layers):
                    taps[key][position].extend(layer)
        tapped = {key: [layer.finish() for layer in layers.values()] for key, layers in taps.items()}
        return cls(Signals(**{name: column.finish() for name, column in columns.items()}, taps=tapped))

    def __len__(self) -> int:
        return len(self.signals if self.rows is None else self.rows)

    def subset(self, rows: Tensor | Sequence[int]) -> "Store":
        """Some of this store's rows, without copying their signals."""
        index = torch.as_tensor(rows, dtype=torch.int64)
        return Store(self.signals, index if self.rows is None else self.rows[index])

    def only(self, needs: Need, taps: Sequence[Tap] = ()) -> "Store":
        """The same rows with fewer columns to read."""
        return Store(self.signals.only(needs, taps), self.rows)

    def take(self, rows: slice | Tensor | Sequence[int]) -> Signals:
        """Some rows, in memory."""
        if self.rows is None:
            return self.signals[rows]
        return self.signals[self.rows[rows if isinstance(rows, slice) else torch.as_tensor(rows).long()]]

    def batches(self, size: int | None = None) -> Iterator[Signals]:
        """Every row in order, by default about 16 MB at a time."""
        tapped = [layer for layers in self.signals.taps.values() for layer in layers]
        tensors = [c for c in (*self.signals.columns().values(), *tapped) if isinstance(c, Tensor)]
        row_bytes = sum(4 * tensor.shape[1:].numel() for tensor in tensors)
        size = size or max(1, min(4096, _BATCH_BYTES // max(1, row_bytes)))
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def gather(self, name: str) -> Tensor:
        """One whole tensor column, such as "labels". Don't change it in place."""
        column = self.signals.require(name)
        return column if self.rows is None else column[self.rows]

    def split(self, share: float, seed: int, least: int = 1) -> tuple["Store", "Store"]:
        """The rest, and about `share` of the groups (`least` or more), drawn evenly from the classes.

        The draw follows the images' content, where it is known, and not their order.
        """
        count = len(self)
        keys = torch.arange(count) if self.signals.digests is None else self.gather("digests")
        groups = keys if self.signals.groups is None else self.gather("groups")
        labels = torch.zeros_like(keys) if self.signals.labels is None else self.gather("labels")
        # Each group is stood for by its member with the lowest key.
        by_key = keys.argsort(stable=True)
        names, membership = groups.unique(return_inverse=True)
        first = torch.full_like(names, count).scatter_reduce(0, membership[by_key], torch.arange(count), "amin")
        leaders = by_key[first.sort().values]
        random = torch.Generator().manual_seed(seed)
        leaders = leaders[torch.randperm(len(leaders), generator=random)]
        leaders = leaders[labels[leaders].argsort(stable=True)]
        wanted = min(len(leaders) - 1, max(least, round(share * len(leaders))))
        steps = torch.arange(wanted, dtype=torch.float64) + torch.rand((), generator=random)
        held = torch.isin(groups, groups[leaders[(steps * len(leaders) / max(1, wanted)).long()]])[by_key]
        return self.subset(by_key[~held]), self.subset(by_key[held])

    def with_columns(self, **columns: Any) -> "Store":
        """Add or replace columns, each with a value for every row of `signals`."""
        return Store(replace(self.signals, **columns), self.rows)


class _Column:
    """One growing column: tensors and bytes go to a spool, and anything else to a list."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._ends: list[int] = []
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
                self._ends.append((self._ends[-1] if self._ends else 0) + len(value))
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
        buffer: bytearray | mmap.mmap = self._memory
        if self._file:
            self._spill()
            with self._file:
                buffer = mmap.mmap(self._file.fileno(), 0)
        if self._like is None:
            return _Blobs(buffer, self._ends) if self._ends else self._items
        shape = (self._count, *self._like.shape[1:])
        if not len(buffer):
            return self._like.new_empty(shape)
        return torch.frombuffer(buffer, dtype=self._like.dtype).view(shape)


class _Blobs(Sequence[bytes]):
    """Runs of bytes laid end to end."""

    def __init__(self, buffer: bytearray | mmap.mmap, ends: list[int]) -> None:
        self._buffer, self._bounds = buffer, [0, *ends]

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
        return bytes(self._buffer[self._bounds[row] : self._bounds[row + 1]])

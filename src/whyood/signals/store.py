"""Signals of a whole set, which `fit` can read again and again without running a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from whyood.signals.disk_column import DiskColumn, read_column_rows
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals, Tap

_BATCH_BYTES = 16 << 20
_LOGITS_IN_MEMORY = 1 << 20


@dataclass(frozen=True, eq=False)
class Store:
    """Some rows (None for all) of signals whose large columns may be mapped from disk."""

    signals: Signals
    rows: Tensor | None = None

    @classmethod
    def collect(cls, batches: Iterable[Signals]) -> Store:
        """Join batches, moving each column that outgrows memory to a temporary file."""
        columns: dict[str, DiskColumn] = {}
        taps: dict[str, list[DiskColumn]] = {}
        for batch in batches:
            for name, values in batch.columns().items():
                columns.setdefault(name, DiskColumn(name)).extend(values)
            for key, layers in batch.taps.items():
                kept = taps.setdefault(key, [DiskColumn(f"values of the tap {key!r}") for _ in layers])
                for column, layer in zip(kept, layers, strict=True):
                    column.extend(layer)
        tapped = {key: [layer.finish() for layer in layers] for key, layers in taps.items()}
        return cls(Signals(**{name: column.finish() for name, column in columns.items()}, taps=tapped))

    def __len__(self) -> int:
        return len(self.signals if self.rows is None else self.rows)

    def subset(self, rows: Tensor | Sequence[int]) -> Store:
        """Some of this store's rows, without copying their signals."""
        index = torch.as_tensor(rows, dtype=torch.int64)
        return Store(self.signals, index if self.rows is None else self.rows[index])

    def only(self, needs: Need, taps: Sequence[Tap] = ()) -> Store:
        """The same rows with fewer columns to read."""
        return Store(self.signals.only(needs, taps), self.rows)

    def take(self, rows: slice | Tensor | Sequence[int]) -> Signals:
        """Some rows, in memory."""
        index = rows if isinstance(rows, slice) else torch.as_tensor(rows, dtype=torch.int64)
        index = index if self.rows is None else self.rows[index]
        columns = self.signals.columns()
        tensors: dict[str, Any] = {
            name: read_column_rows(c, index) for name, c in columns.items() if isinstance(c, Tensor)
        }
        taps = {key: [read_column_rows(layer, index) for layer in layers] for key, layers in self.signals.taps.items()}
        others = Signals(**{name: column for name, column in columns.items() if name not in tensors})
        return replace(others[index], **tensors, taps=taps)

    def batches(self, size: int | None = None) -> Iterator[Signals]:
        """Read every row in order, a batch at a time.

        Args:
            size: The rows in a batch. By default, about 16 MB of them.

        Yields:
            The signals of each batch.
        """
        tapped = [layer for layers in self.signals.taps.values() for layer in layers]
        tensors = [c for c in (*self.signals.columns().values(), *tapped) if isinstance(c, Tensor)]
        row_bytes = sum(4 * tensor.shape[1:].numel() for tensor in tensors)
        size = size or max(1, min(4096, _BATCH_BYTES // max(1, row_bytes)))
        for start in range(0, len(self), size):
            yield self.take(slice(start, start + size))

    def gather(self, name: str) -> Tensor:
        """One whole tensor column, such as "labels". Don't change it in place."""
        column = self.signals.require(name)
        return column if self.rows is None else read_column_rows(column, self.rows)

    def order_by_digest(self) -> Tensor:
        """Return the row numbers in an order that follows the images' content, and not the order they came in.

        Without digests, the order is that of the rows.
        """
        if self.signals.digests is None:
            return torch.arange(len(self))
        return self.gather("digests").argsort(stable=True)

    def sort_by_digest(self) -> Store:
        """Return the same rows in the order of `order_by_digest`."""
        return self.subset(self.order_by_digest())

    def with_groups(self) -> Store:
        """Return the store with groups. Where it has none each image is its own, numbered in the order of digests."""
        if self.signals.groups is not None:
            return self
        return self.with_columns(groups=Store(self.signals).order_by_digest().argsort())

    def split(self, share: float, seed: int, least: int = 1) -> tuple[Store, Store]:
        """The rest, and about `share` of the groups (`least` or more), drawn evenly from the classes.

        The draw follows the images' content, where it is known, and not their order.
        """
        count = len(self)
        keys = torch.arange(count) if self.signals.digests is None else self.gather("digests")
        groups = keys if self.signals.groups is None else self.gather("groups")
        labels = torch.zeros_like(keys) if self.signals.labels is None else self.gather("labels")
        # Each group is represented by its member with the lowest key.
        by_key = self.order_by_digest()
        names, membership = groups.unique(return_inverse=True)
        first = torch.full_like(names, count).scatter_reduce(0, membership[by_key], torch.arange(count), "amin")
        firsts = by_key[first.sort().values]
        random = torch.Generator().manual_seed(seed)
        firsts = firsts[torch.randperm(len(firsts), generator=random)]
        firsts = firsts[labels[firsts].argsort(stable=True)]
        wanted = min(len(firsts) - 1, max(least, round(share * len(firsts))))
        steps = torch.arange(wanted, dtype=torch.float64) + torch.rand((), generator=random)
        held = torch.isin(groups, groups[firsts[(steps * len(firsts) / max(1, wanted)).long()]])[by_key]
        return self.subset(by_key[~held]), self.subset(by_key[held])

    def with_columns(self, **columns: Any) -> Store:
        """Add or replace columns, each with a value for every row of `signals`."""
        return Store(replace(self.signals, **columns), self.rows)

    def with_logits(self, head: Head | None) -> Store:
        """Add the logits that `head` gives the features, unless there are logits already, or no head or features."""
        features = self.signals.features
        if head is None or features is None or self.signals.logits is not None:
            return self
        with torch.autocast("cpu", enabled=False):
            if len(features) * len(head) <= _LOGITS_IN_MEMORY:
                return self.with_columns(logits=head(features))
            batches = Store(Signals(features)).batches()
            on_disk = Store.collect(Signals(logits=head(batch.require("features"))) for batch in batches)
        return self.with_columns(logits=on_disk.signals.logits)

"""Statistics that stream and shard: `update` with each batch, `merge` shards, then `compute`.

Memory doesn't grow with the number of rows. Labels are any whole numbers, and None puts every row in class 0.
Totals are float64. The work within one batch is done in the precision of its rows.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from whyood.detectors.arrays import require_finite
from whyood.detectors.numerics.matmul import product
from whyood.errors import UnsuitedError
from whyood.signals.store import Store
from whyood.workers import Workers

_BLOCK = 256
_WIDEST = 8192  # a covariance is then 0.5 GB
_COUNTABLE = 1 << 16  # labels below this are counted, which is faster than sorting them
_SHARD_BYTES = 96 << 20  # several times a covariance, which has to come back

S = TypeVar("S", "Means", "Moments", "Ranges", "Percentile")
Batch = tuple[Any, ...]
"""The arguments of one `update`, rows first."""


def accumulated(kind: type[S], batches: Iterable[Batch], workers: Workers | None = None) -> S:
    """A statistic of all the batches. With `workers`, each takes a shard of them."""
    total = kind()
    if workers:
        for part in workers.map(partial(accumulated, kind), _shards(batches)):
            total.merge(part)
    else:
        for batch in batches:
            total.update(*batch)
    return total


def _shards(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Cloned, since pickling a slice would send the whole tensor."""
    shard, size = [], 0
    for batch in batches:
        shard.append(tuple(part if part is None else part.clone() for part in batch))
        if (size := size + batch[0].nbytes) >= _SHARD_BYTES:
            yield shard
            shard, size = [], 0
    if shard:
        yield shard


class ClassMeans(NamedTuple):
    """`classes` (K,) are the labels seen, in order; `counts` (K,) and `means` (K, D) are float64."""

    classes: Tensor
    counts: Tensor
    means: Tensor

    @property
    def overall(self) -> Tensor:
        """The mean of all rows."""
        return self.counts @ self.means / self.counts.sum()


class ClassRanges(NamedTuple):
    """`classes` (K,) are the labels seen, in order; `low` and `high` are (K, D)."""

    classes: Tensor
    low: Tensor
    high: Tensor


class _Table:
    """A row of values for each label seen so far, in the labels' order."""

    def __init__(self, fill: float = 0, dtype: torch.dtype = torch.float64) -> None:
        self.classes = torch.zeros(0, dtype=torch.int64)
        self.values = torch.zeros(0, dtype=dtype)
        self._fill = fill

    def places(self, labels: Tensor, *shape: int) -> Tensor:
        """Where each label's row is, adding one of `shape` for each new label."""
        classes, places = torch.cat([self.classes, labels]).unique(return_inverse=True)
        known = len(self.classes)
        if len(classes) > known:
            grown = self.values.new_full((len(classes), *shape), self._fill)
            grown[places[:known]] = self.values.view(known, *shape)
            self.classes, self.values = classes, grown
        return places[known:]

    def add(self, classes: Tensor, values: Tensor) -> None:
        places = self.places(classes, *values.shape[1:])
        self.values.index_add_(0, places, values.to(self.values.dtype))


def _groups(rows: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The classes in a batch, each row's place among them, and their sizes."""
    if labels is None:
        return torch.tensor([0]), torch.tensor([0]).expand(len(rows)), torch.tensor([len(rows)])
    if not 0 <= labels.min() <= labels.max() < _COUNTABLE:
        return labels.unique(return_inverse=True, return_counts=True)
    counts = labels.bincount()
    classes = counts.nonzero()[:, 0]
    return classes, (counts > 0).cumsum(0).sub_(1).index_select(0, labels), counts[classes]


class Means:
    """The mean row of each class."""

    def __init__(self) -> None:
        self._counts, self._sums = _Table(), _Table()

    def update(self, rows: Tensor, labels: Tensor | None = None) -> Self:
        if len(rows):
            classes, places, counts = _groups(rows, labels)
            if len(classes) == 1:  # runs of rows are summed side by side, at the speed of memory
                numbers = torch.arange(len(rows))
                sums = embedding_bag(numbers, rows, numbers[::_BLOCK], mode="sum").sum(0, keepdim=True)
            elif rows.stride(0) == 1:  # laid out column by column
                sums = rows.new_zeros(rows.shape[1], len(classes)).index_add_(1, places, rows.T).T
            else:
                sums = rows.new_zeros(len(classes), rows.shape[1]).index_add_(0, places, rows)
            self._counts.add(classes, counts)
            self._sums.add(classes, sums)
        return self

    def merge(self, other: "Means") -> Self:
        if len(other._counts.classes):
            self._counts.add(other._counts.classes, other._counts.values)
            self._sums.add(other._sums.classes, other._sums.values)
        return self

    def compute(self) -> ClassMeans:
        counts = self._counts.values.clone()
        return ClassMeans(self._counts.classes, counts, self._sums.values / counts[:, None])


def mean_features(data: Store) -> Tensor:
    """The float32 mean (D,) of a store's features."""
    means = Means()
    for batch in data.batches():
        means.update(batch.require("features"))
    mean = means.compute().overall.float()
    if not mean.isfinite().all():
        require_finite(data.signals)
    return mean


class Moments:
    """Class means, and the covariance within classes.

    Each class is measured from an anchor, its mean in the first batch that has it, so that a large offset
    costs no precision.
    """

    def __init__(self) -> None:
        self._anchors = _Table(torch.nan)
        self._offsets = Means()
        self._scatter = torch.zeros(0)  # around the anchors; only the lower triangle is kept up

    def update(self, rows: Tensor, labels: Tensor | None = None) -> Self:
        if not len(rows):
            return self
        classes, places, _ = _groups(rows, labels)
        if not torch.isin(classes, self._anchors.classes).all():
            self._anchor(classes, Means().update(rows.double(), labels).compute().means.float())
        anchors = self._anchors.values[self._anchors.places(classes)].to(rows.dtype)
        offsets = rows - (anchors if len(classes) == 1 else anchors.index_select(0, places))
        self._offsets.update(offsets, labels)
        columns = offsets.T.contiguous()
        for start in range(0, len(columns), _BLOCK):
            end = start + _BLOCK
            self._scatter[start:end, :end] += product(columns[start:end], columns[:end])
        return self

    def merge(self, other: "Moments") -> Self:
        if len(other._anchors.classes):
            (classes, counts, means), covariance = other.compute()
            self._anchor(classes, means.float())
            offsets = means - self._anchors.values[self._anchors.places(classes)]
            self._scatter += counts.sum() * covariance + (offsets.T * counts) @ offsets
            self._offsets._counts.add(classes, counts)
            self._offsets._sums.add(classes, counts[:, None] * offsets)
        return self

    def compute(self) -> tuple[ClassMeans, Tensor]:
        """The means, and the (D, D) scatter around them divided by the number of rows."""
        classes, counts, offsets = self._offsets.compute()
        lower = torch.addmm(self._scatter, offsets.T * counts, offsets, alpha=-1).tril_() / counts.sum()
        return ClassMeans(classes, counts, self._anchors.values + offsets), lower + lower.tril(-1).T

    def _anchor(self, classes: Tensor, means: Tensor) -> None:
        """Anchor the classes that are new. `means` are float32, so rows of either precision see one anchor."""
        width = means.shape[1]
        if width > _WIDEST:
            raise UnsuitedError(f"needs at most {_WIDEST:,} features to hold their covariance, not {width:,}")
        if not len(self._scatter):
            self._scatter = torch.zeros(width, width, dtype=torch.float64)
        new = ~torch.isin(classes, self._anchors.classes)
        places = self._anchors.places(classes[new], width)
        self._anchors.values[places] = means[new].double()


class Ranges:
    """The least and greatest value of each column, in each class."""

    def __init__(self) -> None:
        self._low, self._high = _Table(torch.inf, torch.float32), _Table(-torch.inf, torch.float32)

    def update(self, rows: Tensor, labels: Tensor | None = None) -> Self:
        return self._widen(torch.zeros(len(rows), dtype=torch.int64) if labels is None else labels, rows, rows)

    def merge(self, other: "Ranges") -> Self:
        return self._widen(other._low.classes, other._low.values, other._high.values)

    def compute(self) -> ClassRanges:
        return ClassRanges(self._low.classes, self._low.values.clone(), self._high.values.clone())

    def _widen(self, labels: Tensor, low: Tensor, high: Tensor) -> Self:
        if len(labels):
            for table, rows, extreme in ((self._low, low, "amin"), (self._high, high, "amax")):
                places = table.places(labels, rows.shape[1])
                table.values.scatter_reduce_(0, places[:, None].expand_as(rows), rows.float(), extreme)
        return self


class Percentile:
    """A percentile of all values seen, each cut to 12 significant bits, which is within 0.05% at any scale.

    It counts the leading 20 bits of each float32, so it needs no range in advance.
    """

    _DROPPED = 12

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - self._DROPPED), np.int64)

    def update(self, values: Tensor) -> Self:
        counts = np.bincount(values.float().numpy().ravel().view(np.uint32) >> self._DROPPED)
        self._counts[: len(counts)] += counts
        return self

    def merge(self, other: "Percentile") -> Self:
        self._counts += other._counts
        return self

    def compute(self, percent: float) -> float:
        """Interpolated between the two nearest ranks, as NumPy does."""
        bins = np.flatnonzero(self._counts)
        values = (bins.astype(np.uint32) << self._DROPPED).view(np.float32)
        order = values.argsort()
        ends = self._counts[bins[order]].cumsum()
        rank = (ends[-1] - 1) * percent / 100
        low, high = values[order[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], "right")]].tolist()
        return float(low + (high - low) * (rank % 1))

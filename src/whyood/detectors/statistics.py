"""Statistics that stream and shard: `update` with each batch, `merge` shards, then `compute`.

Memory doesn't grow with the number of rows. Labels are any whole numbers, and None puts every row in class 0.
Totals are float64. The work within one batch is done in the precision of its rows.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.numerics.matmul import apply_linear
from whyood.errors import UnsuitedError
from whyood.signals.store import Store
from whyood.workers import Workers

_BLOCK = 256
_WIDEST = 8192  # a covariance is then 0.5 GB
_SHARD_BYTES = 96 << 20  # several times a covariance, which has to come back

UpdateArguments = tuple[Any, ...]
"""The arguments of one `update`, rows first."""


def accumulate[S: (Means, Moments, Ranges, Percentile)](
    kind: type[S], batches: Iterable[UpdateArguments], workers: Workers | None = None
) -> S:
    """Compute a statistic of all the batches. With `workers`, each takes a shard of them."""
    total = kind()
    if workers:
        for part in workers.map(partial(accumulate, kind), _split_into_shards(batches)):
            total.merge(part)
    else:
        for batch in batches:
            total.update(*batch)
    return total


def _split_into_shards(batches: Iterable[UpdateArguments]) -> Iterator[list[UpdateArguments]]:
    """Group the batches into shards. They are cloned, since pickling a slice would send the whole tensor."""
    shard, size = [], 0
    for batch in batches:
        shard.append(tuple(part if part is None else part.clone() for part in batch))
        if (size := size + batch[0].nbytes) >= _SHARD_BYTES:
            yield shard
            shard, size = [], 0
    if shard:
        yield shard


class ClassMeans(NamedTuple):
    """The mean row of each class.

    `classes` (K,) are the labels seen, in order; `counts` (K,) and `means` (K, D) are float64.
    """

    classes: Tensor
    counts: Tensor
    means: Tensor

    @property
    def overall(self) -> Tensor:
        """The mean of all rows."""
        return self.counts @ self.means / self.counts.sum()


class ClassRanges(NamedTuple):
    """The range of each column in each class. `classes` (K,) are the labels seen; `low` and `high` are (K, D)."""

    classes: Tensor
    low: Tensor
    high: Tensor


class _Table:
    """A row of values for each label seen so far, in the labels' order."""

    def __init__(self, fill: float = 0, dtype: torch.dtype = torch.float64) -> None:
        self.classes = torch.zeros(0, dtype=torch.int64)
        self.values = torch.zeros(0, dtype=dtype)
        self._fill = fill

    def index_labels(self, labels: Tensor, *shape: int) -> Tensor:
        """Where each label's row is, adding one of `shape` for each new label."""
        classes, indices = torch.cat([self.classes, labels]).unique(return_inverse=True)
        known = len(self.classes)
        if len(classes) > known:
            grown = self.values.new_full((len(classes), *shape), self._fill)
            grown[indices[:known]] = self.values.view(known, *shape)
            self.classes, self.values = classes, grown
        return indices[known:]

    def add(self, classes: Tensor, values: Tensor) -> None:
        indices = self.index_labels(classes, *values.shape[1:])
        self.values.index_add_(0, indices, values.to(self.values.dtype))


def _index_classes(rows: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The classes in a batch, each row's index among them, and their sizes."""
    if labels is None:
        return torch.tensor([0]), torch.tensor([0]).expand(len(rows)), torch.tensor([len(rows)])
    return labels.unique(return_inverse=True, return_counts=True)


class Means:
    """The mean row of each class."""

    def __init__(self) -> None:
        self._counts, self._sums = _Table(), _Table()

    def update(self, rows: Tensor, labels: Tensor | None = None) -> Self:
        """Add a batch.

        Args:
            rows: The values, as (rows, columns).
            labels: A whole number for each row. With None, all are in class 0.

        Returns:
            This statistic.
        """
        if len(rows):
            classes, indices, counts = _index_classes(rows, labels)
            if len(classes) == 1:
                sums = rows.sum(0, keepdim=True)
            else:
                sums = rows.new_zeros(len(classes), rows.shape[1]).index_add_(0, indices, rows)
            self._counts.add(classes, counts)
            self._sums.add(classes, sums)
        return self

    def merge(self, other: Means) -> Self:
        """Add all that another has seen.

        Args:
            other: The same statistic of other rows.

        Returns:
            This statistic.
        """
        if len(other._counts.classes):
            self._counts.add(other._counts.classes, other._counts.values)
            self._sums.add(other._sums.classes, other._sums.values)
        return self

    def compute(self) -> ClassMeans:
        """Compute the means of the rows so far.

        Returns:
            The classes, with their counts and means. Its `overall` is the mean of all rows.
        """
        counts = self._counts.values.clone()
        return ClassMeans(self._counts.classes, counts, self._sums.values / counts[:, None])


def compute_mean_features(data: Store) -> Tensor:
    """The float32 mean (D,) of a store's features."""
    means = Means()
    for batch in data.batches():
        means.update(batch.require("features"))
    return means.compute().overall.float()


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
        """Add a batch.

        Args:
            rows: The values, as (rows, columns).
            labels: A whole number for each row. With None, all are in class 0.

        Returns:
            This statistic.

        Raises:
            UnsuitedError: There are more than 8,192 columns.
        """
        if not len(rows):
            return self
        classes, indices, _ = _index_classes(rows, labels)
        if not torch.isin(classes, self._anchors.classes).all():
            self._anchor(classes, Means().update(rows.double(), labels).compute().means.float())
        anchors = self._anchors.values[self._anchors.index_labels(classes)].to(rows.dtype)
        offsets = rows - (anchors if len(classes) == 1 else anchors.index_select(0, indices))
        self._offsets.update(offsets, labels)
        columns = offsets.T.contiguous()
        for start in range(0, len(columns), _BLOCK):
            end = start + _BLOCK
            self._scatter[start:end, :end] += apply_linear(columns[start:end], columns[:end])
        return self

    def merge(self, other: Moments) -> Self:
        """Add all that another has seen.

        Args:
            other: The same statistic of other rows.

        Returns:
            This statistic.
        """
        if len(other._anchors.classes):
            (classes, counts, means), covariance = other.compute()
            self._anchor(classes, means.float())
            offsets = means - self._anchors.values[self._anchors.index_labels(classes)]
            self._scatter += counts.sum() * covariance + (offsets.T * counts) @ offsets
            self._offsets._counts.add(classes, counts)
            self._offsets._sums.add(classes, counts[:, None] * offsets)
        return self

    def compute(self) -> tuple[ClassMeans, Tensor]:
        """Compute the moments of the rows so far.

        Returns:
            The class means, and the (D, D) scatter around them divided by the number of rows.
        """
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
        indices = self._anchors.index_labels(classes[new], width)
        self._anchors.values[indices] = means[new].double()


class Ranges:
    """The least and greatest value of each column, in each class."""

    def __init__(self) -> None:
        self._low, self._high = _Table(torch.inf, torch.float32), _Table(-torch.inf, torch.float32)

    def update(self, rows: Tensor, labels: Tensor | None = None) -> Self:
        """Add a batch.

        Args:
            rows: The values, as (rows, columns).
            labels: A whole number for each row. With None, all are in class 0.

        Returns:
            This statistic.
        """
        return self._widen(torch.zeros(len(rows), dtype=torch.int64) if labels is None else labels, rows, rows)

    def merge(self, other: Ranges) -> Self:
        """Add all that another has seen.

        Args:
            other: The same statistic of other rows.

        Returns:
            This statistic.
        """
        return self._widen(other._low.classes, other._low.values, other._high.values)

    def compute(self) -> ClassRanges:
        """Compute the ranges of the rows so far.

        Returns:
            The classes, with the least and greatest value of each column.
        """
        return ClassRanges(self._low.classes, self._low.values.clone(), self._high.values.clone())

    def _widen(self, labels: Tensor, low: Tensor, high: Tensor) -> Self:
        if len(labels):
            for table, rows, extreme in ((self._low, low, "amin"), (self._high, high, "amax")):
                indices = table.index_labels(labels, rows.shape[1])
                table.values.scatter_reduce_(0, indices[:, None].expand_as(rows), rows.float(), extreme)
        return self


class Percentile:
    """A percentile of all values seen, each cut to 12 significant bits, which is within 0.05% at any scale.

    It counts the leading 20 bits of each float32, so it needs no range in advance.
    """

    _DROPPED = 12

    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - self._DROPPED), np.int64)

    def update(self, values: Tensor) -> Self:
        """Add a batch.

        Args:
            values: Values of any shape.

        Returns:
            This statistic.
        """
        counts = np.bincount(values.float().numpy().ravel().view(np.uint32) >> self._DROPPED)
        self._counts[: len(counts)] += counts
        return self

    def merge(self, other: Percentile) -> Self:
        """Add all that another has seen.

        Args:
            other: The same statistic of other rows.

        Returns:
            This statistic.
        """
        self._counts += other._counts
        return self

    def compute(self, percent: float) -> float:
        """Compute a percentile of the values so far.

        Args:
            percent: From 0 to 100.

        Returns:
            The value, interpolated between the two nearest ranks, as NumPy does.
        """
        bins = np.flatnonzero(self._counts)
        values = (bins.astype(np.uint32) << self._DROPPED).view(np.float32)
        order = values.argsort()
        ends = self._counts[bins[order]].cumsum()
        rank = (ends[-1] - 1) * percent / 100
        low, high = values[order[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], "right")]].tolist()
        return float(low + (high - low) * (rank % 1))

"""The images of a batch that are compared with each other: its most unusual ones, and a sample of all.

Only these are searched for near-duplicates, so that memory doesn't grow with the batch.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyood.signals.duplicates import group_duplicates
from whyood.signals.signals import Signals
from whyood.signals.store import Store

MOST_UNUSUAL = 300
_MOST_SAMPLED = 2500


@dataclass(order=True, slots=True)
class _Entry:
    """One image, with what near-duplicates are told by. A full heap drops the lowest `rank` first."""

    rank: tuple[float, int]
    row: int = field(compare=False)
    group: str | None = field(compare=False)
    digest: int | None = field(compare=False)
    features: Tensor | None = field(compare=False)
    grey16: Tensor | None = field(compare=False)


@dataclass(frozen=True)
class _TopEntries:
    """The `most` entries of the highest rank that have been offered."""

    most: int
    heap: list[_Entry] = field(default_factory=list)

    def offer(self, rank: float, row: int, group: str | None, signals: Signals, index: int) -> None:
        """Consider the image at `index` in `signals`, which has `row` in the table."""
        if len(self.heap) == self.most and rank <= self.heap[0].rank[0]:
            return
        entry = _Entry((rank, -row), row, group, None, None, None)
        if signals.grey16 is not None:
            entry.digest, entry.grey16 = int(signals.require("digests")[index]), signals.grey16[index].clone()
            entry.features = None if signals.features is None else signals.features[index].clone()
        if len(self.heap) < self.most:
            heapq.heappush(self.heap, entry)
        else:
            heapq.heapreplace(self.heap, entry)


class Highlights:
    """Keeps the `most_unusual` flagged images, and a sample that is as good as random and the same in any order."""

    def __init__(self, most_unusual: int = MOST_UNUSUAL) -> None:
        self._unusual, self._sample = _TopEntries(most_unusual), _TopEntries(_MOST_SAMPLED)

    @property
    def unusual_rows(self) -> set[int]:
        """The rows of the most unusual images so far."""
        return {entry.row for entry in self._unusual.heap}

    def add(self, signals: Signals, images: Iterable[tuple[int, str | None, float, bool, bool]]) -> None:
        """Consider a batch. `images` has each one's row, group and score, and whether it is flagged and known."""
        digests = None if signals.digests is None else signals.digests.tolist()
        for index, (row, group, score, flagged, known) in enumerate(images):
            if flagged:
                self._unusual.offer(score, row, group, signals, index)
            if np.isfinite(score) and not known:
                self._sample.offer(float(digests[index] if digests else hash((row, 0))), row, group, signals, index)

    def find_bursts(self) -> tuple[dict[int, int], list[int]]:
        """Return a number for the burst of each kept row that has pixels, and a sampled row from each burst.

        A burst's number is its lowest digest, so that it means the same in the results of other batches.
        """
        entries = list({entry.row: entry for entry in (*self._sample.heap, *self._unusual.heap)}.values())
        if not entries or entries[0].digest is None:  # scored from features alone
            return {}, [entry.row for entry in self._sample.heap]
        groups = _group_entries(entries)
        numbers: dict[int, int] = {}
        for entry, group in zip(entries, groups, strict=True):
            assert entry.digest is not None
            numbers[group] = min(numbers.get(group, entry.digest), entry.digest)
        bursts = {entry.row: numbers[group] for entry, group in zip(entries, groups, strict=True)}
        sampled = {bursts[entry.row]: entry.row for entry in sorted(self._sample.heap)}  # the highest rank stays
        return bursts, list(sampled.values())


def _group_entries(entries: list[Any]) -> list[int]:
    """Number the entries so that near-duplicates, and the members of a group that the user gave, share a number."""
    if len(entries) == 1:
        return [0]
    numbers: dict[str | int, int] = {}
    signals = Signals(
        features=None if entries[0].features is None else torch.stack([entry.features for entry in entries]),
        grey16=torch.stack([entry.grey16 for entry in entries]),
        digests=torch.tensor([entry.digest for entry in entries]),
        groups=torch.tensor([numbers.setdefault(entry.group or entry.row, len(numbers)) for entry in entries]),
    )
    return group_duplicates(Store(signals)).tolist()

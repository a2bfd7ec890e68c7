"""The little that is kept of a batch besides its table: its most unusual images, and a sample of all."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from whyood.results.explanation import Explanation
from whyood.signals.duplicates import with_groups
from whyood.signals.signals import Signals
from whyood.signals.store import Store

_MOST_UNUSUAL = 300
_SAMPLE = 2500


@dataclass(order=True)
class Kept:
    """One image. Heaps drop the lowest `rank` first."""

    rank: tuple[float, int]
    row: int = field(compare=False)
    score: float = field(compare=False)
    looks: tuple[Tensor | None, Tensor | None, int | None, int] = field(compare=False)
    """Its features, sketch, digest and group number: what near-duplicates are told by."""
    explain: Callable[[], Explanation] = field(compare=False)


@dataclass
class Highlights:
    """The sample is of the images with the highest digests: as good as random, and the same in any order."""

    _unusual: list[Kept] = field(default_factory=list)
    _sample: list[Kept] = field(default_factory=list)

    def add(
        self,
        signals: Signals,
        place: int,
        row: int,
        score: float,
        group: int,
        *,
        flagged: bool,
        known: bool,
        explain: Callable[[], Explanation],
    ) -> None:
        """Consider the image at `place` in `signals`, which has `row` in the table."""
        digest = None if signals.digests is None else int(signals.digests[place])
        wanted = [(self._unusual, _MOST_UNUSUAL, score, explain)] if flagged else []
        if not known:
            wanted.append((self._sample, _SAMPLE, float(digest or hash((row, 0))), _unexplained))
        for heap, most, rank, explainer in wanted:
            if len(heap) < most or rank > heap[0].rank[0]:
                features, sketch = (
                    None if digest is None or column is None else column[place].clone()
                    for column in (signals.features, signals.sketches)
                )
                kept = Kept((rank, -row), row, score, (features, sketch, digest, group), explainer)
                (heapq.heappush if len(heap) < most else heapq.heapreplace)(heap, kept)

    def independent_scores(self) -> np.ndarray:
        """The score of one sampled image from each group."""
        return np.array([burst[0].score for burst in self._by_group(self._sample)])

    def bursts(self) -> list[list[Kept]]:
        """The most unusual images, grouped, with the highest score first."""
        return self._by_group(self._unusual)

    def _by_group(self, heap: list[Kept]) -> list[list[Kept]]:
        members: dict[int, list[Kept]] = {}
        for kept in sorted(heap, reverse=True):
            members.setdefault(self._groups[kept.row], []).append(kept)
        return list(members.values())

    @cached_property
    def _groups(self) -> dict[int, int]:
        looks = {kept.row: kept.looks for kept in (*self._sample, *self._unusual)}
        if all(digest is None for _, _, digest, _ in looks.values()):  # scored from features alone
            return {row: row for row in looks}
        features, sketches, digests, groups = zip(*looks.values(), strict=True)
        signals = Signals(
            features=None if features[0] is None else torch.stack(features),
            sketches=torch.stack(sketches),
            digests=torch.tensor(digests),
            groups=torch.tensor(groups),
        )
        return dict(zip(looks, with_groups(Store(signals)).gather("groups").tolist(), strict=True))


def _unexplained() -> Explanation:
    raise AssertionError("only flagged images are explained")

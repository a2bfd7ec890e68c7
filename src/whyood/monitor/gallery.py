"""The normal images that a monitor keeps, to show beside an unusual one."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.numerics.neighbours import sample_rows
from whyood.extraction.image_set import ImageSet
from whyood.images.decoding.decode import THUMBNAIL_SIDE
from whyood.results.explanation import Example
from whyood.signals.signals import Need

MOST_IMAGES = 3000
_MOST_LARGE, _MOST_PICTURE_BYTES = 1000, 8_000_000
_NEIGHBOURS = 4
_TYPICAL = 8
_CLASSES_SHOWN = 40
_GAPS_MEASURED = 200
_COPY = 0.35  # of the gap
_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Gallery:
    """Some normal images. Their `features` are of unit length, in float16; None where there is no backbone."""

    paths: list[str]
    labels: list[str | None]
    thumbnails: list[bytes] | None
    features: Tensor | None
    groups: Tensor

    @classmethod
    def of(cls, normal: ImageSet, seed: int, *, pictures: bool) -> Gallery:
        """Keep a sample of the images that a monitor was fitted on."""
        some = sample_rows(normal.store, _GAPS_MEASURED, seed).only(Need.NOTHING).take(slice(None))
        count = _count_fitting(some.thumbnails if pictures else None)
        kept = normal.with_store(sample_rows(normal.store, count, seed))
        signals = kept.store.only(Need.FEATURES).take(slice(None))
        labels = signals.labels
        return cls(
            list(signals.paths or ()),
            [None] * len(signals) if labels is None else [normal.labels[number] for number in labels.tolist()],
            list(signals.thumbnails) if pictures and signals.thumbnails else None,
            None if signals.features is None else normalize(signals.features).half(),
            signals.require("groups"),
        )

    def find_nearest(self, features: Tensor | None) -> tuple[Example, ...]:
        """The nearest to one image's features (1, D), with one frame for each burst."""
        if features is None or self.features is None:
            return ()
        distances = (1 - self._points @ normalize(features)[0]).clamp(min=0)
        rows = self._pick_one_per_group(distances.argsort(stable=True), _NEIGHBOURS)
        return tuple(self._make_example(row, round(float(distances[row]), 4)) for row in rows)

    def find_copies(self, features: Tensor) -> Tensor:
        """Tell which images are far nearer to one of these than any image of another group is."""
        gaps = torch.cat([self._measure_gaps(rows) for rows in torch.arange(len(self.paths)).split(_AT_ONCE)])
        nearest = (torch.cdist(normalize(part), self._points).min(1) for part in features.split(_AT_ONCE))
        return torch.cat([distances < _COPY * gaps[rows].nan_to_num(posinf=0) for distances, rows in nearest])

    def add(self, later: Gallery) -> Gallery:
        """Return a gallery with more images. Past the limit, the earliest go."""
        later = replace(later, groups=later.groups + 1 + self.groups.max())
        columns: dict[str, Any] = {}
        count = _count_fitting(self.thumbnails and self.thumbnails + (later.thumbnails or []))
        for name, column in self.state().items():
            joined = [column, getattr(later, name)]
            if column is not None:
                columns[name] = (torch.cat(joined) if isinstance(column, Tensor) else column + joined[1])[-count:]
        return replace(self, **columns)

    def list_typical(self) -> tuple[Example, ...]:
        """For each of the first classes, the images nearest to its mean."""
        examples = []
        for label in sorted(set(self.labels), key=str)[:_CLASSES_SHOWN]:
            rows = torch.tensor([row for row, own in enumerate(self.labels) if own == label])
            if self.features is not None:
                rows = rows[(self._points[rows] @ self._points[rows].mean(0)).argsort(descending=True, stable=True)]
            examples += [self._make_example(row) for row in self._pick_one_per_group(rows, _TYPICAL)]
        return tuple(examples)

    def state(self) -> dict[str, Any]:
        """Return the keywords that make this gallery again."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def usual_gap(self) -> float:
        """The median distance from an image's features to the nearest of another group."""
        return float(self._measure_gaps(slice(None, None, max(1, len(self.groups) // _GAPS_MEASURED))).median())

    def _measure_gaps(self, rows: slice | Tensor) -> Tensor:
        distances = torch.cdist(self._points[rows], self._points)
        return distances.masked_fill(self.groups[rows, None] == self.groups, torch.inf).amin(1)

    @cached_property
    def _points(self) -> Tensor:
        assert self.features is not None
        return self.features.float()

    def _pick_one_per_group(self, rows: Tensor, most: int) -> list[int]:
        firsts: dict[int, int] = {}
        for row, group in zip(rows.tolist(), self.groups[rows].tolist(), strict=True):
            firsts.setdefault(group, row)
            if len(firsts) == most:
                break
        return list(firsts.values())

    def _make_example(self, row: int, distance: float | None = None) -> Example:
        return Example(self.paths[row], self.labels[row], self.thumbnails[row] if self.thumbnails else None, distance)


def _count_fitting(thumbnails: Sequence[bytes] | None) -> int:
    """Return how many images with such pictures to keep: fewer where they are large, as a zoomed monitor's are."""
    if not thumbnails or max(Image.open(io.BytesIO(thumbnails[0]), formats=["JPEG"]).size) <= THUMBNAIL_SIDE:
        return MOST_IMAGES
    return min(_MOST_LARGE, _MOST_PICTURE_BYTES * len(thumbnails) // sum(map(len, thumbnails)))

"""Detectors that compare each patch with the nearest in a bank of normal ones."""

import math
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.patch.maps import MOST_ADDED, MapDetector
from whyood.detectors.patch.tap import unpack_patches
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_MOST_FOR_AXES = 16_000
_SEARCHED, _SEARCHED_TO_THIN = 128, 64  # directions
_LEAST_VARIANCE = 0.01  # as a share of the mean
_ROUNDS = 6
_PARTS = 10  # in which the groups are left out of the axes
_MOST_RECENT = 160
_AT_ONCE = 512  # patches, whose distances to the bank fit in the processor's cache


class _Space(NamedTuple):
    """Whitening axes, with the bank's rows along the widest of them and their squared lengths."""

    axes: Tensor
    bank: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, axes: Tensor, bank: Tensor) -> _Space:
        return cls(axes, bank, bank.square().sum(1))


class BankDetector(MapDetector):
    """Maps the distance from each patch of one tap to the nearest of `kept` normal patches.

    Patches are half whitened: each principal direction is divided by the square root of its deviation. The search is
    in the 128 widest directions, and what a patch has in the others adds to its distance.
    After Roth et al., "Towards Total Recall in Industrial Anomaly Detection", 2022.
    """

    kept: ClassVar[int] = 6000
    drawn: ClassVar[int] = 16_000
    """How many patches the bank is chosen from."""
    favours_rare: ClassVar[bool] = False
    """Whether the bank covers rare patches as well as common ones, and is not just a sample."""

    _recent: Mapping[tuple[bytes, int | None], Tensor] = MappingProxyType({})

    def _learn(self, data: Store) -> None:
        random = torch.Generator().manual_seed(0)  # the same images then give the same verdicts
        patches, groups = self._draw_patches(data, random)
        self.centre_ = patches.mean(0)
        centred = patches - self.centre_
        parts = groups[:_MOST_FOR_AXES] % _PARTS
        scatters = [(rows := centred[:_MOST_FOR_AXES][parts == part]).T @ rows for part in range(_PARTS)]
        scatter, count = torch.stack(scatters).sum(0), len(parts)
        self.axes_ = _find_axes(scatter / count)
        rows = apply_linear(centred, self.axes_[:_SEARCHED])
        chosen = _choose_covering(rows, self.kept, random) if self.favours_rare else slice(self.kept)
        self.bank_, self._groups = rows[chosen].half(), groups[chosen]
        # Axes suit the patches that they came from better than new ones, so each part is left out of these too.
        self._spaces, kept = [], centred[chosen]
        for part, own in enumerate(scatters):
            others = int((parts != part).sum())
            axes = _find_axes((scatter - own) / others) if 0 < others < count else self.axes_
            self._spaces.append(_Space.of(axes, apply_linear(kept, axes[:_SEARCHED])))
        self.added_ = torch.zeros(0, len(self.axes_), dtype=torch.float16)
        """Patches of confirmed images, in all the directions, so that their like is then near."""

    def _draw_patches(self, data: Store, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return shuffled patches, as many from each image, and their groups."""
        each, parts = math.ceil(self.drawn / len(data)), []
        for batch in data.only(Need.NOTHING, self.taps).batches():
            for image in self._get_packed(batch).flatten(1, 2):
                parts.append(image[torch.randperm(len(image), generator=random)[:each]])
        order = torch.randperm(len(parts) * len(parts[0]), generator=random)
        return unpack_patches(torch.cat(parts)[order]), data.gather("groups")[order // len(parts[0])]

    def _get_packed(self, signals: Signals) -> Tensor:
        return signals.taps[self.taps[0].key][0]

    def compute_maps(self, signals: Signals) -> Tensor:
        """Return how unusual each part of each image is: (N, rows, columns)."""
        packed = self._get_packed(signals)
        return self._measure(packed, None) if torch.compiler.is_exporting() else self._recall(packed, None)

    def _compute_left_out_maps(self, data: Store) -> Tensor:
        has_others, maps = len(self._groups.unique()) > 1, []
        parts = data.gather("groups") % _PARTS
        order = parts.argsort(stable=True)
        for rows in filter(len, order.split(parts.bincount().tolist())):
            for batch in data.subset(rows).only(Need.NOTHING, self.taps).batches():
                maps.append(self._recall(self._get_packed(batch), batch.groups if has_others else None))
        return torch.cat(maps)[order.argsort()]

    def _recall(self, packed: Tensor, groups: Tensor | None) -> Tensor:
        """Measure only the images that were not measured lately. A score, a reason and a heat map each need a map."""
        recent, without = self._recent, [None] * len(packed) if groups is None else groups.tolist()
        keys = [(sha256(image.numpy().tobytes()).digest(), group) for image, group in zip(packed, without, strict=True)]
        maps = {key: recent[key] for key in keys if key in recent}
        if new := [row for row, key in enumerate(keys) if key not in maps]:
            measured = self._measure(packed[new], None if groups is None else groups[new])
            maps |= {keys[row]: found for row, found in zip(new, measured, strict=True)}
            self._recent = dict([*recent.items(), *maps.items()][-_MOST_RECENT:])
        return torch.stack([maps[key] for key in keys])

    def _measure(self, packed: Tensor, groups: Tensor | None) -> Tensor:
        """Return the maps, with each image's own group in the bank left out if `groups` are given.

        Those groups must all be of one part.
        """
        axes, bank, lengths = self._working_copy if groups is None else self._spaces[int(groups[0]) % _PARTS]
        distances = []
        cells = packed.shape[1] * packed.shape[2]
        for start in range(0, len(packed) * cells, _AT_ONCE):
            rows = self._whiten(packed.flatten(0, 2)[start : start + _AT_ONCE], axes)
            gaps = apply_linear(-2 * rows[:, :_SEARCHED], bank, lengths)
            if groups is not None:
                for image in range(start // cells, (start + len(rows) - 1) // cells + 1):
                    own = slice(max(0, image * cells - start), (image + 1) * cells - start)
                    gaps[own].index_fill_(1, (self._groups == groups[image]).nonzero()[:, 0], torch.inf)
            nearest = gaps.amin(1)
            if len(self.added_):
                added = self.added_.float()
                nearest = torch.minimum(nearest, apply_linear(-2 * rows, added, added.square().sum(1)).amin(1))
            distances.append(nearest + rows.square().sum(1))
        return self._finish_maps(torch.cat(distances).clamp_min(0).sqrt().view(packed.shape[:3]), packed)

    def _finish_maps(self, distances: Tensor, packed: Tensor) -> Tensor:
        """Turn the patches' distances into maps."""
        return distances

    def _whiten(self, packed: Tensor, axes: Tensor) -> Tensor:
        return apply_linear(unpack_patches(packed) - self.centre_, axes)

    def add_normal(self, signals: Signals) -> bool:
        """Add the images' hot patches to the bank. Past a limit, the earliest of those that were added go."""
        hot = self._find_hot(signals)
        if self.between_cells:
            hot = max_pool2d(hot.float(), 2, stride=1, padding=1) > 0
        self.added_ = torch.cat([self.added_, self._whiten(self._get_packed(signals)[hot], self.axes_).half()])[
            -MOST_ADDED:
        ]
        self._recent = {}
        return True

    @cached_property
    def _working_copy(self) -> _Space:
        return _Space.of(self.axes_, self.bank_.float())


def _find_axes(covariance: Tensor) -> Tensor:
    """Return the matrix that half whitens, with the widest direction in its first row."""
    variances, axes = torch.linalg.eigh(covariance.double())
    scales = (variances.clamp_min(0) + _LEAST_VARIANCE * variances.mean().abs() + 1e-12) ** -0.25
    return (axes * scales).T.flip(0).float().contiguous()


def _choose_covering(rows: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Choose `count` of some shuffled rows in rounds, each favouring those that are far from all chosen so far."""
    if len(rows) <= count:
        return torch.arange(len(rows))
    rows, chosen = rows[:, :_SEARCHED_TO_THIN].contiguous(), [torch.arange(count // _ROUNDS)]
    lengths, gaps = rows.square().sum(1), torch.full((len(rows),), torch.inf)
    for _ in range(_ROUNDS - 1):
        latest, bias = -2 * rows[chosen[-1]], lengths[chosen[-1]]
        nearest = torch.cat([apply_linear(part, latest, bias).amin(1) for part in rows.split(4 * _AT_ONCE)])
        gaps = torch.minimum(gaps, (nearest + lengths).clamp_min(0))
        chosen.append(torch.multinomial(gaps.square() + 1e-20, count // _ROUNDS, generator=random))
    return torch.cat(chosen)

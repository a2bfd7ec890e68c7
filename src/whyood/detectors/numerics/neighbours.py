"""Exact nearest neighbours by Euclidean distance, and the capped banks that are searched."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from whyood.detectors.numerics.matmul import apply_linear
from whyood.errors import UnsuitedError
from whyood.models.runtime.precision import is_native
from whyood.signals.store import Store

_TABLE_BYTES = 96 << 20  # for a chunk of queries against the whole bank
_CACHE_VALUES = 1 << 20  # for work that should stay in the processor's cache
_COARSE_FROM = 1 << 22  # values in a bank; below this, float32 alone is as fast


def sample_rows(data: Store, most: int, seed: int, k: int = 1) -> Store:
    """All of `data`, or `most` rows drawn evenly from its classes. It must have `k` rows to search."""
    if len(data) < k:
        raise UnsuitedError(f"needs at least k = {k} images to fit on, and has {len(data)}: lower k")
    if len(data) <= most:
        return data
    _, drawn = data.with_columns(groups=torch.arange(len(data.signals))).split(0, seed, least=most)
    return Store(data.signals, drawn.rows)


class _Coarse(NamedTuple):
    """The centred bank in bfloat16, its longest row, and the most that rounding moved a row."""

    rows: Tensor
    length: float
    error: float


class Neighbours:
    """Searches a float32 bank (M, D), which it doesn't copy or change.

    A matrix product makes a shortlist, and distances are then taken from differences, a pair at a time, so
    they keep their precision near zero and don't depend on the batch. Where the processor has bfloat16, a
    large bank is shortlisted in it, and any query that rounding could have misled is searched again.
    """

    def __init__(self, bank: Tensor) -> None:
        self.bank = bank
        self._centre = bank.mean(0)
        self._step = max(1, _CACHE_VALUES // bank.shape[1])
        # With q and b centred, q·b − ‖b‖²/2 is largest for the nearest b.
        self._bias = torch.cat([(rows - self._centre).norm(dim=1) for rows in bank.split(self._step)]).square() / -2

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Distances (N, k) from each query to its k nearest rows, nearest first, and those rows' numbers."""
        large = self.bank.numel() >= _COARSE_FROM and len(self.bank) > 20 * _shortlist_size(k)
        coarse = large and is_native(torch.bfloat16, self.bank.device) and not torch.compiler.is_exporting()
        return self._in_chunks(queries, k, coarse=coarse)

    def _in_chunks(self, queries: Tensor, k: int, *, coarse: bool) -> tuple[Tensor, Tensor]:
        size = max(1, min(2048, _TABLE_BYTES // (len(self.bank) * (2 if coarse else 4))))
        search = self._search_coarse if coarse else self._search_fine
        distances, rows = zip(*(search(chunk, k) for chunk in queries.split(size)), strict=True)
        return torch.cat(distances), torch.cat(rows)

    def _search_fine(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        # Leaving the bank uncentred adds the same to each of a query's products.
        closeness = apply_linear(queries - self._centre, self.bank, self._bias)
        return self._measure(queries, closeness.topk(min(len(self.bank), k + 8), sorted=False).indices, k)

    def _search_coarse(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        bank, width = self._coarse, queries.shape[1]
        centred = queries - self._centre
        rounded = pad(centred, (0, bank.rows.shape[1] - width), value=1).bfloat16()
        closeness, shortlist = linear(rounded, bank.rows).topk(_shortlist_size(k), sorted=False)
        distances, rows = self._measure(queries, shortlist, k)

        # No row off the shortlist can be closer than its last plus the rounding: of the query, of the bank,
        # of the float32 sums and of their bfloat16 result.
        last, length = closeness.amin(1).float(), centred.norm(dim=1)
        moved = (centred - rounded[:, :width]).norm(dim=1)
        sums = (2**-23 * width + 2**-15) * (length + bank.length) ** 2 / 2
        ceiling = last + moved * bank.length + (length + moved) * bank.error + sums + 2**-8 * last.abs()
        unsure = ceiling > (length.square() - distances[:, -1].square()) / 2
        if unsure.any():
            distances[unsure], rows[unsure] = self._in_chunks(queries[unsure], k, coarse=False)
        return distances, rows

    def _measure(self, queries: Tensor, shortlist: Tensor, k: int) -> tuple[Tensor, Tensor]:
        distances = queries.new_empty(shortlist.shape)
        step = max(1, self._step // shortlist.shape[1])
        for start in range(0, len(queries), step):
            rows = shortlist[start : start + step]
            gaps = self.bank.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            distances[start : start + step] = gaps.sub_(queries[start : start + step, None]).norm(dim=2)
        nearest, indices = distances.topk(k, largest=False)
        return nearest, shortlist.gather(1, indices)

    @cached_property
    def _coarse(self) -> _Coarse:
        """The bank in bfloat16, with two more columns for the bias and its rounding, padded to a multiple of 32."""
        count, width = self.bank.shape
        coarse = self.bank.new_zeros((count, (width + 33) // 32 * 32), dtype=torch.bfloat16)
        error = 0.0
        for rows, rounded in zip(self.bank.split(self._step), coarse[:, :width].split(self._step), strict=True):
            centred = rows - self._centre
            error = max(error, float(centred.sub_(rounded.copy_(centred)).norm(dim=1).max()))
        coarse[:, width] = self._bias
        coarse[:, width + 1] = self._bias - coarse[:, width]
        return _Coarse(coarse, float((-2 * self._bias.min()).sqrt()), error)


def _shortlist_size(k: int) -> int:
    return 2 * k + 40

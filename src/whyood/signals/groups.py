"""Counting and sampling the groups of a store."""

import torch
from torch import Tensor

from whyood.signals.store import Store


def count_groups(store: Store) -> int:
    """Count a store's groups."""
    return len(store.gather("groups").unique())


def take_from_each_group(store: Store, most: int | None = None) -> Store:
    """Return one row of each group, then a second of each, and so on up to `most` rows. By default, only the first.

    The choice follows the digests, so it is as good as random, and the same in any order.
    """
    store = store.sort_by_digest()
    turns = count_earlier(store.gather("groups"))
    return store.subset(turns.argsort(stable=True)[: int((turns == 0).sum()) if most is None else most])


def count_earlier(values: Tensor) -> Tensor:
    """Count the equal values that come before each."""
    ordered, order = values.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order)) - torch.searchsorted(ordered, ordered))

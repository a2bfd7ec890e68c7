"""Grouping near-duplicates, such as the frames of a burst, so that no split separates them."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from whyood.models.signals import Need
from whyood.models.store import Store

# Two images are near-duplicates where they look alike and are much closer to each other than to the images
# around them. Either alone would join all handwritten ones, or all photographs of one product.
_CLOSER = 0.3
_ALIKE = 0.6
_AROUND = 48
# Frames of a still scene are all equally close, but their sketches differ by noise alone.
_SAME_GREY_LEVELS = 1.0
_BLOCK = 3072
_WIDTH = 256


def with_groups(store: Store) -> Store:
    """`store`, which must have all its rows, with groups that also join equal and nearly equal images."""
    count = len(store)
    pairs = [_runs(store.gather("digests")), *_near_pairs(store)]
    if store.signals.groups is not None:
        pairs.append(_runs(store.gather("groups")))
    first, second = torch.cat(pairs, 1).numpy()
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return store.with_columns(groups=torch.from_numpy(connected_components(links, directed=False)[1]).long())


def count_groups(store: Store) -> int:
    return len(store.gather("groups").unique())


def _runs(keys: Tensor) -> Tensor:
    """Pairs (2, n) that chain together the rows of each key."""
    ordered, rows = keys.sort()
    return torch.stack([rows[:-1], rows[1:]])[:, ordered[:-1] == ordered[1:]]


def _near_pairs(store: Store) -> Iterator[Tensor]:
    """A large set is searched in blocks of similar images, cut in two different ways."""
    sketches, points = store.gather("sketches"), _points(store)
    rows = store.gather("digests").argsort(stable=True)  # so that the inputs' order doesn't matter
    random = torch.Generator().manual_seed(0)
    for _ in range(1 if len(rows) <= _BLOCK else 2):
        for block in _blocks(points, rows, random):
            yield block[_pairs_within(points[block].float(), sketches[block].float())]


def _points(store: Store) -> Tensor:
    """Unit-length features, narrowed where they are wide; without a backbone, the sketches."""
    features = store.signals.features
    if features is None:
        return _standardised(store.gather("sketches").float())
    width = features.shape[1]
    if len(store) <= _BLOCK:
        return normalize(features)
    narrow = torch.randn(width, min(width, _WIDTH), generator=torch.Generator().manual_seed(0))
    narrow = torch.linalg.qr(narrow).Q
    return torch.cat([normalize(b.require("features") @ narrow).half() for b in store.only(Need.FEATURES).batches()])


def _blocks(points: Tensor, rows: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """Halve along the line between two of the images, again and again."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    one, other = points[rows[torch.randint(len(rows), (2,), generator=random)]].float()
    along = torch.cat([points[part].float() @ (one - other) for part in rows.split(_BLOCK)])
    for half in rows[along.argsort(stable=True)].tensor_split(2):
        yield from _blocks(points, half, random)


def _pairs_within(points: Tensor, sketches: Tensor) -> Tensor:
    around = min(_AROUND, len(points) // 2)
    if around < 1:
        return torch.zeros(2, 0, dtype=torch.int64)
    closeness, others = (points @ points.T).fill_diagonal_(-2).topk(around)
    distances = 1 - closeness
    scale = torch.minimum(distances[:, -1, None], distances[:, -1][others])
    patterns = _standardised(sketches)
    alike = (patterns @ patterns.T).gather(1, others) > _ALIKE
    still = torch.cdist(sketches, sketches).gather(1, others) < _SAME_GREY_LEVELS * 16
    rows, places = ((alike & (distances < _CLOSER * scale)) | (still & (distances < 0.01))).nonzero().T
    return torch.stack([rows, others[rows, places]])


def _standardised(sketches: Tensor) -> Tensor:
    return normalize(sketches - sketches.mean(1, keepdim=True))

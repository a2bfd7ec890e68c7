"""Grouping near-duplicates, such as the frames of a burst, so that no split separates them.

No one distance tells them in every set: two handwritten ones are closer than two frames of a room. So a pair's
gap is its distance as a share of the distance to the images around it, taken in the features and in the
sketches alike. Very narrow gaps always join images. Wider ones do only within a small cluster that stands apart,
since in a continuum they would chain a whole class together.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.signals.signals import Need
from whyood.signals.store import Store

_AROUND = 48  # the neighbour whose distance is the scale
_GAPS = 0.08 * 1.25 ** np.arange(11)
_APART = 2  # steps of _GAPS over which a cluster must gain no member
_WIDEST_PAIR = 0.2  # a larger cluster may have wider gaps, since it stands apart by chance less often
_LARGEST_CLUSTER, _LARGEST_SHARE = 12, 0.05
_FEATURES_AT_LEAST = 0.7
_UNALIKE = 0.5  # sketches that correlate less than this are of different pictures
# Frames of a still scene are all equally close, and differ by noise alone.
_STILL_GREY_LEVELS, _STILL_DISTANCE = 1.0, 0.01
_BLOCK = 2048
_WIDTH = 256


def with_groups(store: Store) -> Store:
    """`store`, which must have all its rows, with groups that also join equal and nearly equal images."""
    count = len(store)
    near, gaps = (np.concatenate(parts, axis=-1) for parts in zip(*_near_pairs(store), strict=True))
    pairs = [_runs(store.gather("digests")), near[:, _joining(near, gaps, count)]]
    if store.signals.groups is not None:
        pairs.append(_runs(store.gather("groups")))
    return store.with_columns(groups=torch.from_numpy(_components(np.concatenate(pairs, 1), count)).long())


def count_groups(store: Store) -> int:
    return len(store.gather("groups").unique())


def one_a_group(store: Store) -> np.ndarray:
    """A row of each group: that with the lowest digest, which is as good as random and the same in any order."""
    rows = store.gather("digests").argsort(stable=True).numpy()
    return rows[np.unique(store.gather("groups").numpy()[rows], return_index=True)[1]]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array  # slow to import, and most sets have no pairs
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _runs(keys: Tensor) -> np.ndarray:
    """Pairs (2, n) that chain together the rows of each key."""
    ordered, rows = keys.sort()
    return torch.stack([rows[:-1], rows[1:]])[:, ordered[:-1] == ordered[1:]].numpy()


def _joining(pairs: np.ndarray, gaps: np.ndarray, count: int) -> np.ndarray:
    """Which pairs are near-duplicates."""
    clusters = (_components(pairs[:, gaps <= gap], count) for gap in _GAPS)
    sizes = [np.bincount(members)[members] for members in clusters]
    joining = gaps <= _GAPS[0]
    for gap, size, wider in zip(_GAPS, sizes, sizes[_APART:], strict=False):
        small = size <= max(_LARGEST_CLUSTER, _LARGEST_SHARE * count)
        apart = small & (size == wider) & (gap <= _WIDEST_PAIR * (size / 2) ** 0.75)
        joining |= (gaps <= gap) & apart[pairs[0]]
    return joining


def _near_pairs(store: Store) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs (2, n) and their gaps. A large set is searched in blocks of similar images, cut in two ways."""
    sketches, points = store.gather("sketches"), _points(store)
    rows = store.gather("digests").argsort(stable=True)  # so that the inputs' order doesn't matter
    random = torch.Generator().manual_seed(0)
    for _ in range(1 if len(rows) <= _BLOCK else 2):
        for block in _blocks(points, rows, random):
            pairs, gaps = _pairs_within(points[block].float(), sketches[block].float())
            yield block[pairs].int().numpy(), gaps.numpy()


def _points(store: Store) -> Tensor:
    """Unit-length features, narrowed in a large set; without a backbone, the sketches."""
    features = store.signals.features
    if features is None:
        return _standardised(store.gather("sketches").float())
    if len(store) <= _BLOCK:
        return normalize(features)
    width = features.shape[1]
    narrow = torch.linalg.qr(torch.randn(width, min(width, _WIDTH), generator=torch.Generator().manual_seed(0))).Q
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


def _pairs_within(points: Tensor, sketches: Tensor) -> tuple[Tensor, Tensor]:
    around = min(_AROUND, len(points) // 2)
    if around < 1:
        return torch.zeros(2, 0, dtype=torch.int64), torch.zeros(0)
    distances, others = _distances(points).topk(around, largest=False)
    unlikeness = _distances(_standardised(sketches))
    unlike = unlikeness.gather(1, others)
    scales = distances[:, -1], unlikeness.topk(around, largest=False, sorted=False).values.amax(1)
    feature_scale, sketch_scale = (torch.minimum(scale[:, None], scale[others]) for scale in scales)
    # A classifier maps a whole class to one point, so near features can't make up for far sketches.
    by_sketch = unlike / sketch_scale
    gaps = (torch.maximum(distances / feature_scale, _FEATURES_AT_LEAST * by_sketch) * by_sketch).sqrt()

    rows, places = (distances < _STILL_DISTANCE).nonzero().T
    if len(rows):
        still = torch.cdist(sketches, sketches)[rows, others[rows, places]] < _STILL_GREY_LEVELS * 16
        gaps[rows[still], places[still]] = unlike[rows[still], places[still]] = 0
    rows, places = ((gaps <= _GAPS[-1]) & (unlike < _UNALIKE)).nonzero().T
    return torch.stack([rows, others[rows, places]]), gaps[rows, places]


def _distances(points: Tensor) -> Tensor:
    """Cosine distances, with each point far from itself."""
    return (points @ points.T).neg_().add_(1).clamp_(min=1e-6).fill_diagonal_(3)


def _standardised(sketches: Tensor) -> Tensor:
    return normalize(sketches - sketches.mean(1, keepdim=True))

"""Grouping near-duplicates, such as the frames of a burst, so that no split separates them.

No one distance tells them in every set: two handwritten ones are closer than two frames of a room. So a pair's
gap is its distance as a share of the distance to the images around it, taken in the features and in the
16 x 16 grey copies alike. Very narrow gaps always join images. Wider ones do only within a small cluster that
stands apart, since in a continuum they would chain a whole class together.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.signals.signals import Need
from whyood.signals.store import Store

_SCALE_NEIGHBOUR = 48  # the neighbour whose distance is the scale
_GAPS = 0.08 * 1.25 ** np.arange(11)
_STABLE_STEPS = 2  # steps of _GAPS over which a cluster must gain no member
_WIDEST_PAIR = 0.2  # a larger cluster may have wider gaps, since it stands apart by chance less often
_LARGEST_CLUSTER, _LARGEST_SHARE = 12, 0.05
_FEATURES_AT_LEAST = 0.7
_UNALIKE = 0.5  # grey copies that correlate less than this are of different pictures
# Frames of a still scene are all equally close, and differ by noise alone.
_STILL_GREY_LEVELS, _STILL_DISTANCE = 1.0, 0.01
_BLOCK = 2048
_WIDTH = 256


def group_duplicates(store: Store) -> Store:
    """Return a whole `store` with groups that also join equal and nearly equal images."""
    count = len(store)
    found = list(_find_near_pairs(store))
    near = np.concatenate([pairs for pairs, _ in found], axis=1)
    gaps = np.concatenate([gaps for _, gaps in found])
    pairs = [_pair_equal_keys(store.gather("digests")), near[:, _select_duplicate_pairs(near, gaps, count)]]
    if store.signals.groups is not None:
        pairs.append(_pair_equal_keys(store.gather("groups")))
    return store.with_columns(groups=torch.from_numpy(_label_components(np.concatenate(pairs, 1), count)).long())


def count_groups(store: Store) -> int:
    """Count a store's groups."""
    return len(store.gather("groups").unique())


def pick_one_per_group(store: Store) -> np.ndarray:
    """A row of each group: that with the lowest digest, which is as good as random and the same in any order."""
    rows = store.order_by_digest().numpy()
    return rows[np.unique(store.gather("groups").numpy()[rows], return_index=True)[1]]


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array  # slow to import, and most sets have no pairs
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def _pair_equal_keys(keys: Tensor) -> np.ndarray:
    """Pairs (2, n) that chain together the rows of each key."""
    ordered, rows = keys.sort()
    return torch.stack([rows[:-1], rows[1:]])[:, ordered[:-1] == ordered[1:]].numpy()


def _select_duplicate_pairs(pairs: np.ndarray, gaps: np.ndarray, count: int) -> np.ndarray:
    """Which pairs are near-duplicates."""
    sizes = []  # for each of _GAPS, the size of each image's cluster
    for gap in _GAPS:
        clusters = _label_components(pairs[:, gaps <= gap], count)
        sizes.append(np.bincount(clusters)[clusters])
    joining = gaps <= _GAPS[0]
    for gap, size, size_at_wider_gap in zip(_GAPS, sizes, sizes[_STABLE_STEPS:], strict=False):
        small = size <= max(_LARGEST_CLUSTER, _LARGEST_SHARE * count)
        narrow_enough = gap <= _WIDEST_PAIR * (size / 2) ** 0.75
        apart = small & narrow_enough & (size == size_at_wider_gap)
        joining |= (gaps <= gap) & apart[pairs[0]]
    return joining


def _find_near_pairs(store: Store) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs (2, n) and their gaps. A large set is searched in blocks of similar images, cut in two ways."""
    grey16, points = store.gather("grey16"), _make_points(store)
    rows = store.order_by_digest()
    random = torch.Generator().manual_seed(0)
    for _ in range(1 if len(rows) <= _BLOCK else 2):
        for block in _split_into_blocks(points, rows, random):
            pairs, gaps = _find_pairs_in_block(points[block].float(), grey16[block].float())
            yield block[pairs].int().numpy(), gaps.numpy()


def _make_points(store: Store) -> Tensor:
    """Return unit-length features, narrowed in a large set; or without a backbone, the 16 x 16 grey copies."""
    features = store.signals.features
    if features is None:
        return _standardise(store.gather("grey16").float())
    if len(store) <= _BLOCK:
        return normalize(features)
    width = features.shape[1]
    narrow = torch.linalg.qr(torch.randn(width, min(width, _WIDTH), generator=torch.Generator().manual_seed(0))).Q
    return torch.cat([normalize(b.require("features") @ narrow).half() for b in store.only(Need.FEATURES).batches()])


def _split_into_blocks(points: Tensor, rows: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """Halve along the line between two of the images, again and again."""
    if len(rows) <= _BLOCK:
        yield rows
        return
    one, other = points[rows[torch.randint(len(rows), (2,), generator=random)]].float()
    along = torch.cat([points[part].float() @ (one - other) for part in rows.split(_BLOCK)])
    for half in rows[along.argsort(stable=True)].tensor_split(2):
        yield from _split_into_blocks(points, half, random)


def _find_pairs_in_block(points: Tensor, grey16: Tensor) -> tuple[Tensor, Tensor]:
    around = min(_SCALE_NEIGHBOUR, len(points) // 2)
    if around < 1:
        return torch.zeros(2, 0, dtype=torch.int64), torch.zeros(0)
    distances, others = _measure_distances(points).topk(around, largest=False)
    unlikeness = _measure_distances(_standardise(grey16))
    unlike = unlikeness.gather(1, others)
    scales = distances[:, -1], unlikeness.topk(around, largest=False, sorted=False).values.amax(1)
    feature_scale, grey_scale = (torch.minimum(scale[:, None], scale[others]) for scale in scales)
    # A classifier maps a whole class to one point, so near features can't make up for far grey copies.
    by_grey = unlike / grey_scale
    gaps = (torch.maximum(distances / feature_scale, _FEATURES_AT_LEAST * by_grey) * by_grey).sqrt()

    rows, indices = (distances < _STILL_DISTANCE).nonzero().T
    if len(rows):
        still = torch.cdist(grey16, grey16)[rows, others[rows, indices]] < _STILL_GREY_LEVELS * 16
        gaps[rows[still], indices[still]] = unlike[rows[still], indices[still]] = 0
    rows, indices = ((gaps <= _GAPS[-1]) & (unlike < _UNALIKE)).nonzero().T
    return torch.stack([rows, others[rows, indices]]), gaps[rows, indices]


def _measure_distances(points: Tensor) -> Tensor:
    """Cosine distances, with each point far from itself."""
    return (points @ points.T).neg_().add_(1).clamp_(min=1e-6).fill_diagonal_(3)


def _standardise(grey16: Tensor) -> Tensor:
    return normalize(grey16 - grey16.mean(1, keepdim=True))

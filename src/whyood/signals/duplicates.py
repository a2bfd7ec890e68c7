"""Grouping near-duplicates, such as the frames of a burst, so that no split separates them.

No one distance tells them in every set: two handwritten ones are closer than two frames of a room. So a pair's
gap is its distance as a share of the distance to the images around it, taken in the features and in the
16 x 16 grey copies alike. Very narrow gaps always join images. Wider ones do only within a small cluster that
stands apart, since in a continuum they would chain a whole class together. A grey copy is compared in all its
flips and quarter turns. Crops leave grey copies unalike, so where many images form small clusters in the features
alone, those count too.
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
_MANY_CROPPED = 0.25  # of a set; in sets of independent images, under 0.05 form such clusters
_MANY_CLUSTERS = 15  # fewer are taken for kinds of image
_BLOCK = 2048
_WIDTH = 256


def group_duplicates(store: Store, *, join_still: bool = True) -> Tensor:
    """Number the rows of `store` so that equal and nearly equal images, and any of one group, share a number.

    With `join_still`, frames that differ by a camera's noise alone are joined however many they are.
    """
    count, found = len(store), zip(*_find_near_pairs(store, join_still), strict=True)
    near, gaps, in_features, feature_gaps = (np.concatenate(part, axis=-1) for part in found)
    pairs = [near[:, (gaps <= _GAPS[0]) | _select_small_clusters(near, gaps, count)]]
    cropped = in_features[:, _select_small_clusters(in_features, feature_gaps, count)]
    if _are_many_copies(cropped, store):
        pairs.append(cropped)
    pairs += [pair_equal_keys(store.gather(name)) for name in ("digests", "groups") if name in store.signals.columns()]
    return join_pairs(pairs, count)


def join_pairs(pairs: list[np.ndarray], count: int) -> Tensor:
    """Number `count` rows so that those which are linked by any of the pairs (2, n) share a number."""
    return torch.from_numpy(_label_components(np.concatenate(pairs, 1), count)).long()


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array  # slow to import, and most sets have no pairs
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def pair_equal_keys(keys: Tensor) -> np.ndarray:
    """Pairs (2, n) that chain together the rows of each key."""
    ordered, rows = keys.sort()
    return torch.stack([rows[:-1], rows[1:]])[:, ordered[:-1] == ordered[1:]].numpy()


def _are_many_copies(pairs: np.ndarray, store: Store) -> bool:
    """Tell whether the pairs form many clusters, which are not mostly whole labelled classes."""
    clusters, rows = _label_components(pairs, len(store)), np.unique(pairs)
    if len(rows) <= _MANY_CROPPED * len(store) or len(np.unique(clusters[rows])) < _MANY_CLUSTERS:
        return False
    if store.signals.labels is None:
        return True
    labels = store.gather("labels").numpy()
    return bool(np.median(np.bincount(clusters)[clusters[rows]] / np.bincount(labels)[labels[rows]]) <= 0.5)


def _select_small_clusters(pairs: np.ndarray, gaps: np.ndarray, count: int) -> np.ndarray:
    """Tell which pairs are in a small cluster that stands apart."""
    sizes = []  # for each of _GAPS, the size of each image's cluster
    for gap in _GAPS:
        clusters = _label_components(pairs[:, gaps <= gap], count)
        sizes.append(np.bincount(clusters)[clusters])
    joining = np.zeros(len(gaps), bool)
    for gap, size, size_at_wider_gap in zip(_GAPS, sizes, sizes[_STABLE_STEPS:], strict=False):
        small = size <= max(_LARGEST_CLUSTER, _LARGEST_SHARE * count)
        narrow_enough = gap <= _WIDEST_PAIR * (size / 2) ** 0.75
        apart = small & narrow_enough & (size == size_at_wider_gap)
        joining |= (gaps <= gap) & apart[pairs[0]]
    return joining


def _find_near_pairs(store: Store, join_still: bool) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield pairs (2, n) and their gaps, and the same by features alone.

    A large set is searched in blocks of similar images, cut in two ways.
    """
    grey16 = None if store.signals.grey16 is None else store.gather("grey16")
    points, rows, random = make_points(store), store.order_by_digest(), torch.Generator().manual_seed(0)
    for _ in range(1 if len(rows) <= _BLOCK else 2):
        for block in _split_into_blocks(points, rows, random):
            around = min(_SCALE_NEIGHBOUR, len(block) // 2) or 1
            distances, others = measure_distances(points[block].float()).topk(around, largest=False)
            by_features = distances / torch.minimum(distances[:, -1:], distances[:, -1][others])
            gaps = torch.full_like(distances, torch.inf)
            if grey16 is not None:
                may_be_still = (distances < _STILL_DISTANCE) & join_still
                gaps = _measure_gaps(grey16[block].float(), others, by_features, may_be_still)
            found = []
            for table in (gaps, by_features[:, :_LARGEST_CLUSTER]):
                ones, places = (table <= _GAPS[-1]).nonzero().T
                found += [block[torch.stack([ones, others[ones, places]])].int().numpy(), table[ones, places].numpy()]
            yield tuple(found)


def make_points(store: Store) -> Tensor:
    """Return unit-length features, narrowed in a large set; or without a backbone, the 16 x 16 grey copies."""
    if store.signals.features is None:
        return standardise_grey(store.gather("grey16"))
    if len(store) <= _BLOCK:
        return normalize(store.gather("features"))
    width = store.signals.features.shape[1]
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


def _measure_gaps(grey16: Tensor, others: Tensor, by_features: Tensor, may_be_still: Tensor) -> Tensor:
    """Return the gap from each image to its `others` (N, k), which is infinite where their grey copies are unalike."""
    unlikeness = _compare_in_all_turns(standardise_grey(grey16))
    unlike, scale = unlikeness.gather(1, others), unlikeness.topk(others.shape[1], largest=False).values[:, -1]
    by_grey = unlike / torch.minimum(scale[:, None], scale[others])
    # A classifier maps a whole class to one point, so near features can't make up for far grey copies.
    gaps = (torch.maximum(by_features, _FEATURES_AT_LEAST * by_grey) * by_grey).sqrt()
    gaps[unlike >= _UNALIKE] = torch.inf
    if may_be_still.any():
        gaps[may_be_still & (torch.cdist(grey16, grey16).gather(1, others) < _STILL_GREY_LEVELS * 16)] = 0
    return gaps


def _compare_in_all_turns(grey: Tensor) -> Tensor:
    """Return the cosine distances of standardised grey copies, each in the flip or quarter turn that is nearest."""
    squares, best = grey.view(-1, 16, 16), grey.new_full((len(grey), len(grey)), -1)
    for side in (squares, squares.mT):
        for axes in ((), (1,), (2,), (1, 2)):
            torch.maximum(best, grey @ side.flip(axes).flatten(1).T, out=best)
    return best.neg_().add_(1).clamp_(min=1e-6).fill_diagonal_(3)


def measure_distances(points: Tensor) -> Tensor:
    """Return the cosine distances of unit rows, with each far from itself."""
    return (points @ points.T).neg_().add_(1).clamp_(min=1e-6).fill_diagonal_(3)


def standardise_grey(grey16: Tensor) -> Tensor:
    """Centre and scale grey copies, so that their products are correlations."""
    grey = grey16.float()
    return normalize(grey - grey.mean(1, keepdim=True))

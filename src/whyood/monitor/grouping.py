"""Finding which normal images belong together, from their likeness, their names and their order.

An image that is scored while a related one is fitted on scores too low, and so would the threshold be.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from whyood.ensemble.class_space import are_model_classes
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import UsageError
from whyood.extraction.image_set import ImageSet
from whyood.images.sources import STRETCHES, Column
from whyood.io.names import split_numbers
from whyood.results.calibration import count_needed
from whyood.signals.duplicates import group_duplicates, join_pairs, pair_equal_keys
from whyood.signals.likeness import Likeness
from whyood.signals.store import Store

LEAST_GROUPS = 5
"""With fewer, leaving one out leaves too little to fit on. A long recording is cut into this many stretches."""

_TIGHT = 0.25  # crops and frames of one picture measure 0.1 to 0.2, and classes of photographs 0.4 to 0.8
_MOST_COPIES = 20  # in the usual folder or name; larger ones are taken for classes, unless their order tells
_SOME_ORDER, _PLAIN_ORDER = 0.15, 0.35  # videos measure 0.4 to 0.9, and sets of independent images under 0.12
_LARGEST_SHARE = 1 / 6  # of one scene's images; a larger cluster is a kind of image, and not copies of one
_NAME_WORDS = 3
_WORD = re.compile(r"[^\W_]+")


def group_images(images: ImageSet, asked: Column | None, rate: float, pipeline: Pipeline) -> ImageSet:
    """Return a whole set with its groups, and without labels that only repeat them.

    Args:
        images: The set, with any groups that the user gave.
        asked: The user's `groups`.
        rate: The false-alarm rate, which says how many groups are enough.
        pipeline: What read the set. Features are compared only if its detectors score by them.

    Raises:
        UsageError: The images show a few scenes, and only the user knows whether new ones will show the same.
    """
    paths = images.list_column("path")
    order = torch.tensor(sorted(range(len(paths)), key=lambda row: split_numbers(paths[row])))
    store = images.store if pipeline.detectors.reads_backbone else images.store.with_columns(features=None)
    search = _Search(images.name, store.subset(order), [paths[row] for row in order.tolist()], count_needed(rate))
    has_classes = are_model_classes(images.labels, pipeline.models.backbone)
    found = search.find_groups(asked if isinstance(asked, str) else None, folders_are_classes=has_classes)
    groups = torch.from_numpy(found)[order.argsort()]

    store = images.store.with_columns(groups=_number_by_content(groups, images.store))
    images = replace(images, store=store, related=search.related, in_stretches=search.in_stretches)
    if len(images.labels) < 2:
        return images
    pairs = torch.stack([store.gather("labels"), groups]).unique(dim=1).shape[1]
    return images.drop_labels() if pairs == len(images.labels) else images


class _Search:
    """One search for groups, in a store whose rows are in the order of their `paths`.

    Attributes:
        related: What the members of a group turned out to be, in words.
        in_stretches: Whether the groups are a few long stretches of a recording.
    """

    def __init__(self, name: str, store: Store, paths: list[str], needed: int) -> None:
        self._name, self._store, self._needed, self._likeness = name, store, needed, Likeness(store)
        self._names = [re.split(r"[/\\]", path) for path in paths]
        self._folders = _number(["/".join(parts[:-1]) for parts in self._names])
        self.related, self.in_stretches = "near-duplicates", False

    def find_groups(self, asked: str | None, *, folders_are_classes: bool) -> np.ndarray:
        """Return each row's group."""
        if asked == "none":
            self.related = "equal images"
            return _number(self._store.gather("digests").tolist())
        if asked == STRETCHES:
            return self._cut_into_stretches(self._folders)
        groups = self._group_by_likeness()
        if self._store.signals.groups is not None:
            self.related = "the groups given"
            return _join(groups, self._store.gather("groups").numpy())
        fewest = max(self._needed, _count(self._folders) + 1 if folders_are_classes else 0)
        if (by_name := self._group_by_names(fewest)) is not None:
            groups = _join(groups, by_name)
        groups = self._group_by_order(groups)
        different = len(self._store.gather("digests").unique())
        if not self.in_stretches and _count(groups) < min(self._needed, different / 2) and different >= self._needed:
            raise self._ask(_count(groups), "--groups none")
        return groups

    def _group_by_likeness(self) -> np.ndarray:
        """Group near-duplicates. A large share of one scene's images is a kind, and is searched again by itself."""
        store = self._store.with_columns(groups=None)
        groups = group_duplicates(store).numpy()
        sizes = np.bincount(groups)
        if self._likeness.shows_one_scene() or sizes.max() > 0.9 * len(groups):
            for large in np.flatnonzero(sizes > max(2, _LARGEST_SHARE * len(groups))):
                rows = np.flatnonzero(groups == large)
                within = group_duplicates(store.subset(rows.tolist()), join_still=False)
                groups[rows] = groups.max() + 1 + within.numpy()
        return groups

    def _group_by_names(self, fewest: int) -> np.ndarray | None:
        """Sort the names into the `fewest` parts or more, each a few images of one thing, in the coarsest such way."""
        for parts, related in sorted(self._list_name_parts(), key=lambda way: _count(way[0])):
            sizes = np.bincount(parts)
            are_small = len(sizes) >= fewest and np.median(sizes[parts]) <= _MOST_COPIES
            if are_small and len(sizes) < len(parts) and self._likeness.measure_tightness(parts) < _TIGHT:
                self.related = related
                return parts
        return None

    def _list_name_parts(self) -> Iterator[tuple[np.ndarray, str]]:
        yield self._folders, "the images of a folder, which are much alike"
        words = [_WORD.findall(parts[-1].rpartition(".")[0]) for parts in self._names]
        for end in (*range(1, _NAME_WORDS + 1), -1):
            starts = [(folder, *own[:end]) for folder, own in zip(self._folders.tolist(), words, strict=True)]
            yield _number(starts), "images that are much alike, and whose names begin alike"

    def _group_by_order(self, groups: np.ndarray) -> np.ndarray:
        """Join runs of like images, if an image's nearest is often the one before or after it."""
        likeness, folders, parts = self._likeness, self._folders, self._folders
        if _count(folders) == 1 and self._store.signals.labels is not None:
            parts = self._store.gather("labels").numpy()
        adjacency = likeness.measure_adjacency(np.arange(len(groups)), parts)
        if adjacency < _SOME_ORDER:
            return groups
        runs = likeness.find_runs(folders)
        groups, self.related = _join(groups, runs), "runs of like images"
        if adjacency < _PLAIN_ORDER and not likeness.shows_one_scene():
            return groups

        few_runs = _count(groups) < self._needed or _count(runs) <= 2 * _count(folders)
        if not few_runs and likeness.measure_adjacency(runs, parts) < _SOME_ORDER:
            return groups
        recordings = runs if _count(folders) == 1 and _count(runs) < self._needed else folders
        if _count(recordings) >= self._needed:
            self.related = "the frames of a folder, which is taken for a recording"
            return recordings
        if likeness.measure_tightness(recordings) < _TIGHT:
            raise self._ask(_count(recordings), f"--groups {STRETCHES}")
        stretches = self._cut_into_stretches(np.zeros_like(groups))
        return folders if _count(folders) >= LEAST_GROUPS else stretches

    def _cut_into_stretches(self, recordings: np.ndarray) -> np.ndarray:
        """Cut each recording into equal stretches. The first stretches of all form one group, and so on."""
        self.related, self.in_stretches = "long stretches of recording", True
        stretches = np.empty_like(recordings)
        stretches[recordings.argsort(stable=True)] = np.concatenate(
            [np.arange(size) * LEAST_GROUPS // size for size in np.bincount(recordings)]
        )
        return stretches

    def _ask(self, scenes: int, option: str) -> UsageError:
        return UsageError(
            f"the {len(self._store):,} images of {self._name} show only {scenes:,} different scenes, each many times. "
            f"If new images will show these same scenes, give {option}. If they will show others, the false-alarm "
            f"rate needs at least {self._needed:,} scenes"
        )


def _number_by_content(groups: torch.Tensor, store: Store) -> torch.Tensor:
    """Number the groups in the order of their lowest digests, which is the same however the images came in."""
    by_digest = store.order_by_digest()
    return torch.from_numpy(_number(groups[by_digest].tolist()))[by_digest.argsort()]


def _number(keys: list) -> np.ndarray:
    """Number the distinct keys in the order in which they first come."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _join(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    return join_pairs([pair_equal_keys(torch.from_numpy(part)) for part in (groups, others)], len(groups)).numpy()


def _count(groups: np.ndarray) -> int:
    return len(np.unique(groups))

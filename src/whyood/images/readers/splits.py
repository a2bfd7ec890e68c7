"""Telling a data set's splits, such as `train` and `val2017`, by the names of its folders and files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from whyood.errors import join_first

TRAIN = "train"
_SPLITS = {
    word: split
    for split, words in {
        TRAIN: "train training trainval trainset trainingset traindata",
        "val": "val valid validation validate dev valset validset validationset valdata",
        "test": "test testing eval evaluation testset testdata",
        "other": "holdout pred predict prediction unlabeled unlabelled",
    }.items()
    for word in words.split()
}
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages", "rgb"})
FILLER_WORDS = IMAGE_WORDS | {"set", "data", "dataset", "split", "part", "public", "private", "jpg", "png", "v"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\x00-\x7f]+")


def list_words(name: str) -> list[str]:
    """Return the words of a name in lower case, without its numbers: `train` and `set` for `TrainSet_02`."""
    return [word.lower() for word in _WORD.findall(name)]


def find_split(name: str) -> str | None:
    """Return the split that a word of the name stands for, whatever its spelling."""
    return next((_SPLITS[word] for word in list_words(name) if word in _SPLITS), None)


def list_own_words(name: str) -> tuple[str, ...]:
    """Return the words of a name but for those of splits and those that any data set may use, such as `images`."""
    return tuple(word for word in list_words(name) if word not in _SPLITS and word not in FILLER_WORDS)


def are_splits(names: Collection[str]) -> bool:
    """Tell whether folders side by side are splits: two of them differ only in the split that they name.

    So `train` among `car` and `bus` is a class, as are `bullet_train` and `test_tube`.
    """
    splits: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for name in names:
        if split := find_split(name):
            splits[list_own_words(name)].add(split)
    return any(len(found) > 1 for found in splits.values())


def choose_split(names: Iterable[str]) -> str:
    """Return the name of the split to learn from: that for training, or else that for validation."""
    order = {TRAIN: 0, "val": 1, "test": 2}
    return min(names, key=lambda name: (order.get(find_split(name) or "", 3), len(name), name))


def advise_split(where: object, splits: Iterable[str], path: str) -> str:
    """Say that `where` can't be learnt from whole, and which `path` can."""
    return f"{where} holds the splits {join_first(sorted(splits))}: give the one to learn from, such as {path}"


def check_shard_splits(root: object, shards: Sequence[str]) -> str | None:
    """Say why shards can't be learnt from together, if they have names such as `train-0.tar` and `test-0.tar`."""
    found: defaultdict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for shard in shards:
        folder, name = posixpath.split(shard)
        if match := next((word for word in _WORD.finditer(name) if word[0].lower() in _SPLITS), None):
            found[folder, name[: match.start()]].setdefault(match[0], []).append(shard)
    for (folder, start), files in found.items():
        if are_splits(files):
            word = choose_split(files)
            pattern = posixpath.join(folder, f"{start}{word}*{posixpath.splitext(files[word][0])[1]}")
            return advise_split(root, files, f'"{root}/{pattern}"' if files[word][1:] else f"{root}/{files[word][0]}")
    return None

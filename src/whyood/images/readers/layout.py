"""What the folders of a data set mean: which are classes, and which only wrap others or part them into splits."""

from collections.abc import Sequence
from dataclasses import dataclass

from whyood.images.readers.splits import IMAGE_WORDS, are_splits, choose_split, find_split, list_own_words, list_words
from whyood.images.readers.tree import Tree

NORMAL_NAMES = frozenset({"good", "ok", "normal"})
_MOST_TINY_CLASSES = 20
_LEAST_MEAN_CLASS_SIZE = 4


@dataclass(frozen=True)
class Parts:
    """Folders side by side, with the `names` given, of which only one is to be learnt from.

    `chosen` has the path of that one, wherever the data set has such folders: once, or for each category.
    """

    names: list[str]
    chosen: list[str]

    @property
    def pattern(self) -> str:
        """The path of all that are chosen, with `*` where they differ."""
        columns = zip(*(path.split("/") for path in self.chosen), strict=True)
        return "/".join(column[0] if len(set(column)) == 1 else "*" for column in columns)


def label_folders(tree: Tree) -> dict[str, str]:
    """Return the class of each folder's images: the highest folder on their path that stands for a class."""
    classes: dict[str, str] = {}
    for folder, names in tree.walk():
        if folder in classes:
            classes.update((f"{folder}{name}/", classes[folder]) for name in names)
        elif _are_classes(tree, folder, names):
            classes.update((f"{folder}{name}/", name) for name in names)
    return classes


def _are_classes(tree: Tree, folder: str, names: list[str]) -> bool:
    if all(map(_names_no_class, names)) or are_splits(names):
        return False
    if len(names) > 1:
        own_words = (list_own_words(name) if IMAGE_WORDS & set(list_words(name)) else None for name in names)
        first = next(own_words)
        return first is None or any(words != first for words in own_words)  # not skin_images_1 and skin_images_2
    # A lone folder wraps those in it, unless it has more than a few images of its own.
    only = f"{folder}{names[0]}/"
    is_wrapper = 10 * tree.own[only] < tree.below[only] and names[0].lower() not in NORMAL_NAMES
    return not (is_wrapper or find_split(names[0]))


def _names_no_class(name: str) -> bool:
    """Tell whether a name says only that it holds images or a split, as `images_001` and `train2017` do."""
    return not list_own_words(name) and bool(find_split(name) or IMAGE_WORDS & set(list_words(name)))


def names_part(name: str) -> bool:
    """Tell whether a folder's name is that of a split, of normal images, or just of images."""
    return bool(find_split(name)) or name.lower() in NORMAL_NAMES or _names_no_class(name)


def are_ids(classes: int, images: int) -> bool:
    """Tell whether folders are too many and too small to be classes, as with one for each upload."""
    return classes > _MOST_TINY_CLASSES and images < _LEAST_MEAN_CLASS_SIZE * classes


def find_split_folders(tree: Tree) -> Parts | None:
    """Find the highest folders that are splits."""
    return _keep_highest([(folder, names, choose_split(names)) for folder, names in tree.walk() if are_splits(names)])


def find_normal_folders(tree: Tree) -> Parts | None:
    """Find the highest folders of normal images that lie beside others."""
    beside = ((folder, names) for folder, names in tree.walk() if len(names) > 1)
    return _keep_highest(
        [(folder, names, name) for folder, names in beside for name in names if name.lower() in NORMAL_NAMES]
    )


def _keep_highest(found: Sequence[tuple[str, list[str], str]]) -> Parts | None:
    if not found:
        return None
    depth, (_, names, choice) = found[0][0].count("/"), found[0]
    return Parts(names, [folder + name for folder, _, name in found if folder.count("/") == depth and name == choice])

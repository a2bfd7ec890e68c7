"""Telling a data set's masks from its images, by their names and by what lies beside them."""

import re
from collections.abc import Sequence

from whyood.images.readers.layout import NORMAL_NAMES
from whyood.images.readers.splits import IMAGE_WORDS, are_splits, find_split, list_own_words, list_words
from whyood.images.readers.tree import Tree

_ALWAYS_MASKS = re.compile(r"ground[ _-]?truths?|gt(fine|coarse)|segmentation(class|object)(aug)?|trimaps", re.I)
# These may be classes too, as `mask` is beside `no_mask`.
_MASK_WORDS = frozenset(
    {"mask", "masks", "gt", "gts", "label", "labels", "annotation", "annotations", "ann"}
    | {"segmentation", "segmentations", "seg", "panoptic", "depth", "xyz"}
)
_INPUT_NAMES = frozenset({"frames", "input", "inputs", "original", "originals", "photos", "pictures", "raw"})
_ENDING_WORDS = ("mask", "gt", "label", "seg", "segmentation")
_MASK_ENDING = re.compile(rf"[_.-](?:{'|'.join(_ENDING_WORDS)})(?:_?\d+)?\.\w+$", re.IGNORECASE)
_IMAGE_ENDINGS = ("", "_image", "_img", "_rgb", "_sat")


def separate_masks(names: Sequence[str], tree: Tree | None = None) -> tuple[list[str], list[str]]:
    """Return the images and the masks among the relative paths of image files, each in the order given.

    `tree` is that of `names`, where the caller has it already.
    """
    tree = tree or Tree(names)
    folders = _find_mask_folders(tree)
    inner = {f"{folder}{name}/" for folder, own in tree.walk() for name in own if name.lower() in _MASK_WORDS}
    if not (folders or inner or _may_have_mask_endings(names)):
        return list(names), []
    stems = {name.rpartition(".")[0] for name in names}
    images: list[str] = []
    masks: list[str] = []
    for name in names:
        folder = name[: name.rfind("/") + 1]
        is_mask = folder in folders or _has_image(name, folder, stems, in_mask_folder=folder in inner)
        (masks if is_mask else images).append(name)
    return images, masks


def _may_have_mask_endings(names: Sequence[str]) -> bool:
    """Look for the words in all names at once, which is many times faster than matching each name."""
    text = "/".join(names).lower()
    return any(word in text for word in _ENDING_WORDS)


def _has_image(name: str, folder: str, stems: set[str], *, in_mask_folder: bool) -> bool:
    """Tell whether a file is another's mask, as `1_mask.png` and `masks/1.png` are beside `1.jpg`."""
    ending = _MASK_ENDING.search(name)
    stem = name[: ending.start()] if ending else name.rpartition(".")[0]
    if ending and any(stem + own in stems for own in _IMAGE_ENDINGS):
        return True
    return in_mask_folder and folder[: folder.rfind("/", 0, -1) + 1] + stem.removeprefix(folder) in stems


def _find_mask_folders(tree: Tree) -> set[str]:
    """Return each folder that is, or lies in, a folder of masks."""
    found: set[str] = set()
    for folder, names in tree.walk():
        masks = names if folder in found else _select_masks(names)
        found.update(f"{folder}{name}/" for name in masks)
    return found


def _select_masks(names: list[str]) -> list[str]:
    """Of folders side by side, return those of masks."""
    if len(names) < 2:
        return []
    masks = {name for name in names if _ALWAYS_MASKS.fullmatch(name)}
    likely = {name for name in names if not _MASK_WORDS.isdisjoint(list_words(name))}
    if likely and (rest := [name for name in names if name not in likely and name not in masks]):
        # `lung_masks` goes with `lung_images`, and plain `masks` with `images` or with the parts of a set.
        subjects = {list_own_words(name) for name in rest if not IMAGE_WORDS.isdisjoint(list_words(name))}
        if _are_parts(rest):
            subjects.add(())
        masks |= {name for name in likely if _list_subject_words(name) in subjects}
    return list(masks) if len(masks) < len(names) else []


def _are_parts(names: list[str]) -> bool:
    """Tell whether folders are splits, a model's inputs, or normal images beside defects; and so are no classes."""
    if len(names) == 1:
        return bool(find_split(names[0])) or names[0].lower() in _INPUT_NAMES
    return are_splits(names) or any(name.lower() in NORMAL_NAMES for name in names)


def _list_subject_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in list_own_words(name) if word not in _MASK_WORDS)

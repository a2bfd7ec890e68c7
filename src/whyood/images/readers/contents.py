"""What a folder, a zip file or a tar file holds, judged from its names and tables alike for all three."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from whyood.errors import WhyoodError, join_first
from whyood.images.readers.label_tables import TableLabels, read_label_tables, select_tables
from whyood.images.readers.layout import Parts, are_ids, find_normal_folders, find_split_folders, label_folders
from whyood.images.readers.masks import separate_masks
from whyood.images.readers.splits import advise_split, are_splits, choose_split
from whyood.images.readers.tree import Tree
from whyood.images.sample import FitLimits


@dataclass(frozen=True)
class Contents:
    """The images and masks of a data set, as paths from its root, with their labels and groups."""

    images: list[str]
    masks: list[str]
    classes: dict[str, str]
    """The class of the images in each folder."""
    tables: TableLabels
    limits: FitLimits

    def get_label(self, image: str) -> str | None:
        """Return an image's label: from the tables where they give any, or else from its folders."""
        if self.tables.labels:
            return self.tables.labels.get(image)
        return self.classes.get(image[: image.rfind("/") + 1])


def read_contents(
    root: str,
    names: Sequence[str],
    others: Sequence[str],
    read: Callable[[str], bytes],
    groups: str | None,
    start: str = "",
) -> Contents:
    """Sort out the image files `names` and the `others`, which are paths from `root`.

    `read` gives the content of another file. `groups` is as the user gave it. `start` is a folder that holds all the
    images, with its last slash: folders count only below it, and tables above it too.
    """
    below = [name.removeprefix(start) for name in names] if start else names
    tree = Tree(below)
    images, masks = separate_masks(below, tree)
    if masks:
        tree = Tree(images)
    classes = label_folders(tree)
    if start:
        images, masks = [start + name for name in images], [start + name for name in masks]
        classes = {start + folder: label for folder, label in classes.items()}
    count, column = len(set(classes.values())), None if groups == "folder" else groups
    has_classes = count > 1 and not are_ids(count, len(images))
    tables = read_label_tables(root, select_tables(others, has_classes=has_classes), read, images, column)

    refusal: str | None
    if splits := find_split_folders(tree):
        refusal = advise_split(root, splits.names, _name_path(root, start, splits, tables))
    elif masks and (normal := find_normal_folders(tree)):
        refusal = (
            f"{root} holds masks, and the folders {join_first(sorted(normal.names))}: give that of normal images, "
            f"such as {_name_path(root, start, normal, tables)}"
        )
    else:
        refusal = _check_table_splits(root, tables)
    limits = FitLimits(refusal, tables.fault, labels_are_ids=not tables.labels and are_ids(count, len(images)))
    return Contents(images, masks, classes, tables, limits)


def require_group_column(root: object, contents: Contents, groups: str | None) -> None:
    """Refuse to group by a column that none of a folder's tables has."""
    if groups not in (None, "folder", "none") and not contents.tables.groups:
        raise WhyoodError(contents.tables.fault or f"{root} has no column {groups!r}: use --groups folder")


def _name_path(root: str, start: str, parts: Parts, tables: TableLabels) -> str:
    """Return what to give for the chosen part: its folder, or the table outside it that lists just its images."""
    folder = start + parts.chosen[0]
    if len(parts.chosen) > 1:
        return f'{root}/{folder}, or "{root}/{start}{parts.pattern}" for all {len(parts.chosen)}'
    for table, images in tables.listed.items():
        if not table.startswith(f"{folder}/") and all(image.startswith(f"{folder}/") for image in images):
            return f"{root}/{table}"
    return f"{root}/{folder}"


def _check_table_splits(root: str, tables: TableLabels) -> str | None:
    """Say why images can't be learnt from together, if tables such as `train.csv` and `test.csv` share them out."""
    names = {posixpath.basename(table): table for table in tables.listed}
    return advise_split(root, names, f"{root}/{names[choose_split(names)]}") if are_splits(names) else None

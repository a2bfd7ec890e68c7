"""Tables that come with a folder of images and label them: `metadata.csv`, or a competition's `train.csv`."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from whyood.errors import WhyoodError, join_first
from whyood.images.readers.listed_names import match_listed, normalise_path
from whyood.images.readers.manifest_rows import Listing, NoPathsError, parse_listing
from whyood.images.readers.splits import find_split, list_own_words

METADATA = ("metadata.csv", "metadata.jsonl")


@dataclass
class TableLabels:
    """What tables say of images, by the images' paths."""

    labels: dict[str, str | None] = field(default_factory=dict)
    groups: dict[str, str | None] = field(default_factory=dict)
    listed: dict[str, list[str]] = field(default_factory=dict)
    """The images of each table that was used."""
    missing: list[str] = field(default_factory=list)
    """The paths that a table which the user named lists, and that are not there."""
    fault: str | None = None
    """Why a table that should have given labels couldn't."""


def is_label_table(path: str) -> bool:
    """Tell whether a file is named as the tables are that label a data set's images."""
    if not path.lower().endswith((".csv", ".jsonl")):
        return False
    name = posixpath.basename(path)
    words = list_own_words(name.rpartition(".")[0])
    return name.lower() in METADATA or words in (("label",), ("labels",)) or (not words and bool(find_split(name)))


def read_label_tables(
    root: str, tables: Sequence[str], read: Callable[[str], bytes], images: Sequence[str], groups: str | None
) -> TableLabels:
    """Read what `tables` say of `images`. All are paths from `root`, and `read` gives a table's content.

    A file that lists none of the images is some other table, and is left alone. `groups` names a column.
    """
    found = TableLabels()
    if not tables:
        return found
    by_path = {normalise_path(image): image for image in images}
    top = posixpath.dirname(min(tables, key=lambda table: (table.count("/"), table)))
    for table in sorted(tables, key=lambda table: (table.count("/"), _is_metadata(table))):  # the last one wins
        try:
            listing = parse_listing(read(table), f"{root}/{table}", groups)
            # Searching takes time for every image, so it is only for the highest tables.
            _add_rows(
                found, table, listing, _find_images(listing, table, by_path, search=posixpath.dirname(table) == top)
            )
        except WhyoodError as error:
            if _is_metadata(table) and not isinstance(error, NoPathsError):
                found.fault = found.fault or str(error)
    return found


def read_listed_images(root: str, table: str, content: bytes, images: Sequence[str], groups: str | None) -> TableLabels:
    """Read the one `table` that the user named, which has this `content`. It must list some of `images`."""
    found, listing = TableLabels(), parse_listing(content, f"{root}/{table}", groups)
    matched = _find_images(listing, table, {normalise_path(image): image for image in images}, search=True)
    _add_rows(found, table, listing, matched)
    found.missing = [path for path, image in zip(listing.paths, matched, strict=True) if image is None]
    if not found.listed:
        raise WhyoodError(f"the images in {listing.name} are not in {root}: {join_first(listing.paths, 2)}")
    return found


def _find_images(listing: Listing, table: str, by_path: dict[str, str], *, search: bool) -> list[str | None]:
    """Return each row's image, by its path from the table's folder; or with `search`, by the end of its path."""
    folder = table[: table.rfind("/") + 1]
    matched = [by_path.get(normalise_path(folder + path)) for path in listing.paths]
    if any(matched) or not search:
        return matched
    return match_listed(listing.paths, [image for image in by_path.values() if image.startswith(folder)], listing.name)


def _is_metadata(table: str) -> bool:
    return posixpath.basename(table).lower() in METADATA


def _add_rows(found: TableLabels, table: str, listing: Listing, images: list[str | None]) -> None:
    labels: dict[str, str | None] = {}
    for image, label, line in zip(images, listing.labels, listing.lines, strict=True):
        if image and labels.setdefault(image, label) != label:
            raise WhyoodError(f"{listing.name}, line {line}: {image} is labelled both {labels[image]} and {label}")
    if labels:
        found.listed[table] = list(labels)
    if any(labels.values()):
        found.labels |= labels
    found.groups |= {image: group for image, group in zip(images, listing.groups, strict=True) if image and group}


def select_tables(others: Sequence[str], *, has_classes: bool) -> list[str]:
    """Return the label tables among a folder's other files. Only `metadata` files come before folders of classes."""
    return [name for name in others if is_label_table(name) and (_is_metadata(name) or not has_classes)]

"""Telling what a name stands for: a folder, an image, or a file that holds or lists images."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image, is_preview_format
from whyood.images.locations import Location, expand_pattern, read_errors
from whyood.images.readers import manifest, parquet, tar
from whyood.images.readers.folder import list_folder, open_folder_images, open_zip, require_folder_groups
from whyood.images.readers.lmdb import is_lmdb, open_lmdb
from whyood.images.readers.npz import open_npz
from whyood.images.sample import Sample, Source

# The datasets library leaves changed copies of a saved data set beside it.
_DATASETS_CACHE = re.compile(r"(^|/)cache-[^/]*\.arrow$")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Reader:
    """One kind of source. `open(location, groups)` reads a file with one of `suffixes`, or a folder that matches."""

    open: Callable[[Any, str | None], Source]
    suffixes: tuple[str, ...] = ()
    matches_folder: Callable[[Location], bool] = lambda folder: False


def _open_zip_file(file: Location, groups: str | None) -> Source:
    return _open_folder(open_zip(file), groups)


READERS = [
    Reader(parquet.open_parquet, parquet.SUFFIXES),
    Reader(open_npz, (".npz", ".npy")),
    Reader(tar.open_tar, tar.SUFFIXES),
    Reader(manifest.open_manifest, manifest.SUFFIXES),
    Reader(_open_zip_file, (".zip",)),
    Reader(open_lmdb, matches_folder=is_lmdb),
]
"""The first that matches is used. What none matches is read as an image, or as a folder of images and shards."""


def open_paths(names: Sequence[str | os.PathLike[str]], groups: str | None) -> Source:
    """Open the files, folders, patterns and URLs that a user named, as one source."""
    if not all(map(os.fspath, names)):  # as from an unset variable; it would stand for the working folder
        raise WhyoodError("the name of a file or folder is empty")
    locations = [location for name in names for location in expand_pattern(name)]
    parts = [_open_location(location, groups, alone=len(locations) == 1) for location in locations]
    return _join_sources(parts[0].name + (f" and {len(parts) - 1} more" if len(parts) > 1 else ""), parts)


def _join_sources(name: str, parts: list[Source]) -> Source:
    total = None if any(part.total is None for part in parts) else sum(part.total or 0 for part in parts)
    return Source(name, lambda: chain.from_iterable(parts), total, [file for part in parts for file in part.skipped])


def _open_location(location: Location, groups: str | None, *, alone: bool) -> Source:
    name, local = location.name.lower(), isinstance(location, Path)
    reader = next((reader for reader in READERS if name.endswith(reader.suffixes)), None)
    with read_errors(location):
        if (local or not (reader or has_image_name(name))) and location.is_dir():
            return _open_folder(location, groups)
        # One of many image files that has gone missing gets an error row; anything else is a slip of the hand.
        if (alone or not has_image_name(name)) and not location.exists():
            raise WhyoodError(f"there is no file or folder {location}" + ("" if local else ", or no access to it"))
    if name.endswith(_WORKBOOKS):
        raise WhyoodError(f"{location} is a workbook: save its list of images as CSV")
    if reader and not (isinstance(location, Path) and holds_image(location)):
        return reader.open(location, groups)
    require_folder_groups(location, groups)
    data = (
        ImageError("a camera's raw file, thumbnail or video: export an image from it")
        if is_preview_format(name)
        else location
    )
    return Source.of(
        str(location), [Sample(str(location), data, None, str(location.parent) if groups == "folder" else None)]
    )


def _open_folder(root: Location, groups: str | None) -> Source:
    """Its images and Parquet shards; or where it has neither, its tar shards, which may else be mere backups."""
    for reader in READERS:
        if reader.matches_folder(root):
            return reader.open(root, groups)
    images, others = list_folder(root)
    shards = {name: shard for name in others if (shard := _open_shard(root, name, groups))}
    if not (images or shards):
        shards = {name: tar.open_tar(root / name, groups) for name in others if name.lower().endswith(tar.SUFFIXES)}
    if not (images or shards):
        rest = f", only {len(others)} other files such as {others[0]}" if others else ""
        raise WhyoodError(f"no images in {root}{rest}")
    source = _join_sources(
        str(root), [*([open_folder_images(root, images, groups)] if images else []), *shards.values()]
    )
    return replace(source, skipped=[str(root / name) for name in others if name not in shards])


def _open_shard(root: Location, name: str, groups: str | None) -> Source | None:
    """The images in one of a folder's other files. A damaged table may have held some, so it gets an error row."""
    if not name.lower().endswith(parquet.SUFFIXES) or _DATASETS_CACHE.search(name):
        return None
    file = root / name
    try:
        if not parquet.holds_images(file):
            return None
    except WhyoodError as error:
        return Source.of(str(file), [Sample(str(file), ImageError(str(error)))])
    return parquet.open_parquet(file, groups)

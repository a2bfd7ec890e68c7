"""Telling what a name stands for: a folder, an image, or a file that holds or lists images."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image, is_preview_format
from whyood.images.locations import Location, RemotePath, expand_pattern, match_pattern, read_errors
from whyood.images.readers import manifest, parquet, tar
from whyood.images.readers.containers import split_container
from whyood.images.readers.folder import (
    find_packed_folder,
    is_system_file,
    list_folder,
    open_folder_images,
    open_zip,
    require_folder_groups,
)
from whyood.images.readers.label_tables import METADATA
from whyood.images.readers.layout import find_split_folders, names_part
from whyood.images.readers.lmdb import is_lmdb, open_lmdb
from whyood.images.readers.masks import separate_masks
from whyood.images.readers.npz import open_npz
from whyood.images.readers.splits import advise_split, check_shard_splits
from whyood.images.readers.tree import Tree
from whyood.images.sample import FitLimits, Sample, Source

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
    root = open_zip(file)
    packed = find_packed_folder(name for name in root.list_files() if not is_system_file(name))
    return _open_folder(root / packed.rstrip("/") if packed else root, groups)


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
    open_zip_once = cache(open_zip)
    parts = [part for name in names for part in _open_name(name, groups, open_zip_once, alone=len(names) == 1)]
    return _join_sources(parts[0].name + (f" and {len(parts) - 1} more" if len(parts) > 1 else ""), parts)


def _open_name(
    name: str | os.PathLike[str], groups: str | None, open_zip_once: Callable[[Location], RemotePath], *, alone: bool
) -> list[Source]:
    """Open what one name stands for. It may be a pattern, and may go on inside a zip, tar or npz file."""
    with read_errors(name):
        file, inner = split_container(name) or (None, "")
    if file is None:
        locations = expand_pattern(name)
    elif not inner:
        locations = [file]
    elif file.suffix.lower() == ".npz":
        return [open_npz(file, groups, inner)]
    elif file.suffix.lower() == ".zip":
        member = open_zip_once(file) / inner
        locations = match_pattern(member) if "*" in inner and not member.exists() else [member]
    else:
        return [tar.open_tar(file, groups, inner)]
    if len(locations) > 1 and _are_same_part(locations):
        return [_open_categories(locations, groups)]
    masks = _find_matched_masks(locations) if len(locations) > 1 else set()
    alone = alone and len(locations) == 1
    parts = [_open_location(location, groups, alone=alone) for location in locations if str(location) not in masks]
    parts[0].skipped += sorted(masks)
    return parts


def _find_matched_masks(locations: list[Location]) -> set[str]:
    """Return the names of the masks, and folders of masks, that a pattern has matched beside their images."""
    paths = {}
    for location in locations:
        path = location.as_posix() if isinstance(location, Path) else location.path
        if has_image_name(path):
            paths[path] = str(location)
        elif not location.suffix:
            paths[f"{path}/"] = str(location)
    images, masks = separate_masks(list(paths))
    return {paths[path] for path in masks} if images else set()


def _are_same_part(locations: list[Location]) -> bool:
    """Tell whether a pattern has matched one part of many categories, as `*/train` does."""
    name = locations[0].name
    return names_part(name) and all(location.name == name and location.is_dir() for location in locations)


def _open_categories(folders: list[Location], groups: str | None) -> Source:
    """Open folders as if nothing else lay in the folder that holds them all, so that each category is a class."""
    paths = [folder.as_posix() if isinstance(folder, Path) else folder.path for folder in folders]
    shared = posixpath.commonprefix(paths)
    start = shared[: shared.rfind("/") + 1]
    root = Path(start) if isinstance(folders[0], Path) else folders[0].with_path(start.rstrip("/"))
    images: list[str] = []
    others: list[str] = []
    for folder, path in zip(folders, paths, strict=True):
        for kept, found in zip((images, others), list_folder(folder), strict=True):
            kept += (posixpath.join(path.removeprefix(start), name) for name in found)
    return _open_files(root, images, others, groups)


def _join_sources(name: str, parts: list[Source]) -> Source:
    def find_limits() -> FitLimits:
        limits = [part.find_limits() for part in parts]
        return FitLimits(
            next((each.refusal for each in limits if each.refusal), None),
            next((each.label_fault for each in limits if each.label_fault), None),
            all(each.labels_are_ids for each in limits),
        )

    total = None if any(part.total is None for part in parts) else sum(part.total or 0 for part in parts)
    skipped = [file for part in parts for file in part.skipped]
    return Source(name, lambda: chain.from_iterable(parts), total, skipped, find_limits)


def _open_location(location: Location, groups: str | None, *, alone: bool) -> Source:
    name, local = location.name.lower(), isinstance(location, Path)
    reader = next((reader for reader in READERS if name.endswith(reader.suffixes)), None)
    with read_errors(location):
        if isinstance(location, Path) and (alone or not has_image_name(name)):
            with suppress(FileNotFoundError, NotADirectoryError):
                location.stat()  # which names any other cause, where `exists` is only false
        if (local or not (reader or has_image_name(name))) and location.is_dir():
            return _open_folder(location, groups)
        # One of many image files that has gone missing gets an error row; anything else is a slip of the hand.
        if (alone or not has_image_name(name)) and not location.exists():
            raise WhyoodError(f"there is no file or folder {location}" + ("" if local else ", or no access to it"))
    if name.endswith(_WORKBOOKS):
        raise WhyoodError(f"{location} is a workbook: save its list of images as CSV")
    if reader and not (isinstance(location, Path) and holds_image(location)):
        return (
            tar.open_tar(location, groups, alone=alone)
            if reader.open is tar.open_tar
            else reader.open(location, groups)
        )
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
    for reader in READERS:
        if reader.matches_folder(root):
            return reader.open(root, groups)
    images, others = list_folder(root)
    # One table may label all the splits, from the folder above them.
    above = [name for name in METADATA if (root.parent / name).is_file()] if images and names_part(root.name) else []
    if not above:
        return _open_files(root, images, others, groups)
    start = f"{root.name}/"
    images, others = [start + name for name in images], above + [start + name for name in others]
    source = open_folder_images(root.parent, images, others, groups, start)
    outside = {str(root.parent / name) for name in above}
    return replace(source, name=str(root), skipped=[file for file in source.skipped if file not in outside])


def _open_files(root: Location, images: list[str], others: list[str], groups: str | None) -> Source:
    """Open a folder's images and Parquet shards; or where it has neither, its tar shards, which may else be backups."""
    shards = {name: shard for name in others if (shard := _open_shard(root, name, groups))}
    if not (images or shards):
        packed = [name for name in others if name.lower().endswith(tar.SUFFIXES)]
        shards = {name: tar.open_tar(root / name, groups, alone=len(packed) == 1) for name in packed}
    if not (images or shards):
        rest = f", only {len(others)} other files such as {others[0]}" if others else ""
        raise WhyoodError(f"no images in {root}{rest}")
    others = [name for name in others if name not in shards]
    parts = [*([open_folder_images(root, images, others, groups)] if images else []), *shards.values()]
    source = _join_sources(str(root), parts)
    if not images:
        source.skipped += [str(root / name) for name in others]
    refusal = _check_shards(str(root).rstrip("/"), list(shards))
    return replace(source, find_limits=lambda: FitLimits(refusal)) if refusal else source


def _check_shards(root: str, shards: list[str]) -> str | None:
    """Say why shards can't be learnt from together, if their folders or their names are those of splits."""
    if splits := find_split_folders(Tree(shards)):
        return advise_split(root, splits.names, f"{root}/{splits.chosen[0]}")
    return check_shard_splits(root, shards)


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

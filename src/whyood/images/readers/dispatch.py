"""Telling what a name stands for: a folder, an image, or a file that holds or lists images."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image, is_lookalike
from whyood.images.locations import Place, expand, reaching
from whyood.images.readers import manifest, parquet, tar
from whyood.images.readers.folder import folder_source, list_folder, only_folder_groups, zip_folder
from whyood.images.readers.lmdb import is_lmdb, open_lmdb
from whyood.images.readers.npz import open_npz
from whyood.images.sample import Sample, Source

_READERS: dict[tuple[str, ...], Callable[[Place, str | None], Source]] = {
    parquet.SUFFIXES: parquet.open_parquet,
    (".npz", ".npy"): open_npz,
    tar.SUFFIXES: tar.open_tar,
    manifest.SUFFIXES: manifest.open_manifest,
    (".zip",): lambda file, groups: _open_folder(zip_folder(file), groups),
}
# The datasets library leaves changed copies of a saved data set beside it.
_DATASETS_CACHE = re.compile(r"(^|/)cache-[^/]*\.arrow$")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


def open_paths(names: Sequence[str | os.PathLike[str]], groups: str | None) -> Source:
    if not all(map(os.fspath, names)):  # as from an unset variable; it would stand for the working folder
        raise WhyoodError("the name of a file or folder is empty")
    places = [place for name in names for place in expand(name)]
    parts = [_open(place, groups, alone=len(places) == 1) for place in places]
    return _joined(parts[0].name + (f" and {len(parts) - 1} more" if len(parts) > 1 else ""), parts)


def _joined(name: str, parts: list[Source]) -> Source:
    total = None if any(part.total is None for part in parts) else sum(part.total or 0 for part in parts)
    return Source(name, lambda: chain.from_iterable(parts), total, [file for part in parts for file in part.skipped])


def _open(place: Place, groups: str | None, *, alone: bool) -> Source:
    name, local = place.name.lower(), isinstance(place, Path)
    reader = next((reader for suffixes, reader in _READERS.items() if name.endswith(suffixes)), None)
    with reaching(place):
        if (local or not (reader or has_image_name(name))) and place.is_dir():
            return _open_folder(place, groups)
        # One of many image files that has gone missing gets an error row; anything else is a slip of the hand.
        if (alone or not has_image_name(name)) and not place.exists():
            raise WhyoodError(f"there is no file or folder {place}" + ("" if local else ", or no access to it"))
    if name.endswith(_WORKBOOKS):
        raise WhyoodError(f"{place} is a workbook: save its list of images as CSV")
    if reader and not (isinstance(place, Path) and holds_image(place)):
        return reader(place, groups)
    only_folder_groups(place, groups)
    data = (
        ImageError("a camera's raw file, thumbnail or video: export an image from it") if is_lookalike(name) else place
    )
    return Source.of(str(place), [Sample(str(place), data, None, str(place.parent) if groups == "folder" else None)])


def _open_folder(root: Place, groups: str | None) -> Source:
    """Its images and Parquet shards; or where it has neither, its tar shards, which may else be mere backups."""
    if isinstance(root, Path) and is_lmdb(root):
        return open_lmdb(root, None if groups == "none" else groups)
    images, others = list_folder(root)
    shards = {name: shard for name in others if (shard := _shard(root, name, groups))}
    if not (images or shards):
        shards = {name: tar.open_tar(root / name, groups) for name in others if name.lower().endswith(tar.SUFFIXES)}
    if not (images or shards):
        rest = f", only {len(others)} other files such as {others[0]}" if others else ""
        raise WhyoodError(f"no images in {root}{rest}")
    source = _joined(str(root), [*([folder_source(root, images, groups)] if images else []), *shards.values()])
    return replace(source, skipped=[str(root / name) for name in others if name not in shards])


def _shard(root: Place, name: str, groups: str | None) -> Source | None:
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

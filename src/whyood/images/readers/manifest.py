"""Images that a text file lists: a table of `path`, and optionally `label` and `group`; or a path a line."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from whyood.errors import ImageError, WhyoodError, join_first
from whyood.images.locations import Location, is_url
from whyood.images.readers.folder import list_folder, read_table_file
from whyood.images.readers.listed_names import match_listed
from whyood.images.readers.manifest_rows import is_local_file, locate_path, parse_listing, read_listing
from whyood.images.readers.masks import separate_masks
from whyood.images.sample import Sample, Source

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".jsonl")
_PATHS_TO_TRY = 30
_DEPTH_TO_SEARCH = 3


def open_manifest(file: Location, groups: str | None = None) -> Source:
    """Open the images that a text file lists, by paths that start from its folder or from one in that.

    A column `group` is used unless `groups` names another, or is "none".
    """
    column = "none" if groups == "folder" else groups
    if isinstance(file, Path):
        listing = read_listing(file, column)
    else:
        listing = parse_listing(read_table_file(file), str(file), column)
    folder = _find_base_folder(file, listing.paths)
    paths = listing.paths if folder else _search_folder(file, listing.paths)

    def samples() -> Iterator[Sample]:
        for line, path, label, group in zip(listing.lines, paths, listing.labels, listing.groups, strict=True):
            location = locate_path(path, folder or file.parent) if path else ImageError("the row has no path")
            if isinstance(location, ImageError):
                yield Sample(f"{file}, line {line}", location, label, group)
            else:
                yield Sample(str(location), location, label, str(location.parent) if groups == "folder" else group)

    return Source(str(file), samples, len(paths))


def _find_base_folder(file: Location, paths: list[str]) -> Location | None:
    """Return the file's folder; or the working folder, where only that has the images, as for a table of scores."""
    some_paths = list(islice(filter(None, paths[:: 1 + len(paths) // _PATHS_TO_TRY]), _PATHS_TO_TRY))
    if any(map(is_url, some_paths)):
        return file.parent
    if not isinstance(file, Path):
        locations = (locate_path(path, file.parent) for path in some_paths)
        return file.parent if any(not isinstance(at, ImageError) and at.is_file() for at in locations) else None
    for folder in (file.parent, Path()):
        if any(is_local_file(locate_path(path, folder)) for path in some_paths):
            return folder
    return None


def _search_folder(file: Location, paths: list[str]) -> list[str]:
    """Complete the paths of a table that leaves out the images' folder or extension, as competitions' tables do."""
    missing = f"the images in {file} are not in its folder, below it or in the working folder: {join_first(paths, 2)}"
    try:
        names, _ = list_folder(file.parent, _DEPTH_TO_SEARCH)
    except WhyoodError as error:
        raise WhyoodError(f"{missing}; {error}") from error
    matched = match_listed(paths, separate_masks(names)[0], str(file))
    if not any(matched):
        raise WhyoodError(missing)
    return [found or path for found, path in zip(matched, paths, strict=True)]

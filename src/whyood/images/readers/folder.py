"""Images in a folder or a zip file."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, methodcaller
from pathlib import Path

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image
from whyood.images.locations import Location, RemotePath, read_bytes, read_errors
from whyood.images.readers.contents import read_contents, require_group_column
from whyood.images.sample import Sample, Source

_SYSTEM_FILES = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "lost+found",
    "$recycle.bin",
    "system volume information",
}
_DOCUMENTS = ("readme", "license", "licence", "copying", "notice")


def list_folder(root: Location, depth: float = math.inf) -> tuple[list[str], list[str]]:
    """The images below `root`, in at most `depth` folders, and the other files, as relative paths in name order."""
    names = (
        _walk_folder(root, depth)
        if isinstance(root, Path)
        else (name for name in root.list_files() if name.count("/") <= depth and not is_system_file(name))
    )
    images: list[str] = []
    others: list[str] = []
    for name in sorted(names, key=methodcaller("replace", "/", "\0")):
        (images if has_image_name(name) or _may_be_image(root / name) else others).append(name)
    return images, others


def open_folder_images(
    root: Location, names: Sequence[str], others: Sequence[str], groups: str | None, start: str = ""
) -> Source:
    """Open the image files `names` of a folder, but for its masks.

    Labels come from the tables among the `others`, or from the folders below `start`. An image's group is in a
    table, or if asked for is the folder that holds it directly.
    """
    contents = read_contents(str(root).rstrip("/"), names, others, lambda n: read_table_file(root / n), groups, start)
    require_group_column(root, contents, groups)

    def samples() -> Iterator[Sample]:
        for name in contents.images:
            location = root / name
            group = str(location.parent) if groups == "folder" else contents.tables.groups.get(name)
            yield Sample(str(location), location, contents.get_label(name), group)

    skipped = [str(root / name) for name in (*others, *contents.masks) if name not in contents.tables.listed]
    return Source(str(root), samples, len(contents.images), skipped, lambda: contents.limits)


def read_table_file(file: Location) -> bytes:
    """Read a whole table, or raise WhyoodError with its name."""
    try:
        return read_bytes(file)
    except ImageError as error:
        raise WhyoodError(f"can't read {file}: {error}") from error


def open_zip(file: Location) -> RemotePath:
    """Open a zip file as a folder."""
    from fsspec.implementations.zip import ZipFileSystem

    with read_errors(file):
        return RemotePath(ZipFileSystem(str(file) if isinstance(file, Path) else file.open("rb")), "", f"{file}/")


def find_packed_folder(names: Iterable[str]) -> str:
    """Return the folder that an archive was made from, with its last slash, if all of `names` lie in one."""
    tops = {name[: name.find("/") + 1] for name in names}
    return tops.pop() if len(tops) == 1 else ""


def require_folder_groups(location: object, groups: str | None) -> None:
    """Refuse to group by a column, in a source that has only folders."""
    if groups not in (None, "folder", "none"):
        raise WhyoodError(f"{location} has no column {groups!r}: use --groups folder")


def is_system_file(path: str) -> bool:
    """Whether a relative path is, or lies in, something hidden or left by the system."""
    return any((part.startswith(".") and part != ".") or part.lower() in _SYSTEM_FILES for part in path.split("/"))


def _may_be_image(location: Location) -> bool:
    """Tell whether a file not named as an image may be one. Remote reads are slow, so there the name decides."""
    return (
        holds_image(location)
        if isinstance(location, Path)
        else not location.suffix and location.name.lower() not in _DOCUMENTS
    )


def _walk_folder(root: Path, depth: float) -> Iterator[str]:
    """List the files below a folder. A subfolder is listed once, under its own name before that of any link."""
    seen: set[str] = set()
    top = root.resolve()
    folders, links = [("", str(top))], deque[tuple[str, str]]()
    while folders or links:
        start, real = folders.pop() if folders else links.popleft()
        if real in seen or start.count("/") > depth:
            continue
        seen.add(real)
        with read_errors(root / start), os.scandir(real) as listing:
            subfolders = []
            for entry in listing:
                name = entry.name
                if name[0] == "." or name.lower() in _SYSTEM_FILES:
                    continue
                # A plain file is the quickest to tell. DirEntry's is_dir raises on a link that points at itself.
                if entry.is_file(follow_symlinks=False) or not os.path.isdir(entry):  # noqa: PTH112
                    yield start + name
                else:
                    subfolders.append(entry)
        for entry in sorted(subfolders, key=attrgetter("name")):
            if not entry.is_symlink():
                folders.append((f"{start}{entry.name}/", entry.path))
            else:
                target = Path(entry).resolve()
                if not (top.is_relative_to(target) or Path(real).is_relative_to(target)):
                    links.append((f"{start}{entry.name}/", str(target)))

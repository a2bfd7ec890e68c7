"""Images in a folder: flat, or with one subfolder a class."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from whyood.errors import WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image, is_preview_format
from whyood.images.locations import Location, RemotePath, read_errors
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


def list_folder(root: Location) -> tuple[list[str], list[str]]:
    """The images below `root` at any depth, and the other files, as relative paths in name order."""
    names = (
        _walk_folder(root)
        if isinstance(root, Path)
        else (name for name in root.list_files() if not is_system_file(name))
    )
    images: list[str] = []
    others: list[str] = []
    for name in sorted(names, key=lambda name: name.replace("/", "\0")):
        (images if has_image_name(name) or _may_be_image(root / name) else others).append(name)
    return images, others


def open_folder_images(root: Location, names: Sequence[str], groups: str | None) -> Source:
    """Open a folder's images.

    An image's label is the top subfolder that holds it. Its group, if asked for, is the folder that holds it
    directly.
    """
    require_folder_groups(root, groups)

    def samples() -> Iterator[Sample]:
        for name in names:
            location, (top, below, _) = root / name, name.partition("/")
            yield Sample(
                str(location), location, top if below else None, str(location.parent) if groups == "folder" else None
            )

    return Source(str(root), samples, len(names))


def open_zip(file: Location) -> RemotePath:
    """A zip file as a folder; or the one folder in it, where that is all that it holds."""
    from fsspec.implementations.zip import ZipFileSystem

    with read_errors(file):
        root = RemotePath(ZipFileSystem(str(file) if isinstance(file, Path) else file.open("rb")), "", f"{file}/")
    tops = {name.partition("/")[:2] for name in root.list_files() if not is_system_file(name)}
    return root / top[0] if len(tops) == 1 and (top := tops.pop())[1] else root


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
        else not location.suffix and not is_preview_format(location.name)
    )


def _walk_folder(root: Path) -> Iterator[str]:
    """List the files below a folder. A subfolder is listed once, under its own name before that of any link."""
    seen: set[Path] = set()
    folders, links = [""], deque[str]()
    while folders or links:
        start = folders.pop() if folders else links.popleft()
        real = (root / start).resolve()
        upwards = start and any(own.resolve().is_relative_to(real) for own in (root, (root / start).parent))
        if real in seen or upwards:
            continue
        seen.add(real)
        with read_errors(root / start), os.scandir(root / start) as listing:
            entries = sorted(
                (entry for entry in listing if not is_system_file(entry.name)), key=lambda entry: entry.name
            )
        for entry in entries:
            # DirEntry raises on a link that points at itself.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                (links if entry.is_symlink() else folders).append(f"{start}{entry.name}/")
            else:
                yield start + entry.name

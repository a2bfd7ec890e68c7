"""Images in a folder: flat, or with one subfolder a class."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from whyood.errors import WhyoodError
from whyood.images.decoding.formats import has_image_name, holds_image, is_lookalike
from whyood.images.locations import Place, Remote, reaching
from whyood.images.sample import Sample, Source

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found", "$recycle.bin", "system volume information"}


def list_folder(root: Place) -> tuple[list[str], list[str]]:
    """The images below `root` at any depth, and the other files, as relative paths in name order."""
    names = _walk(root) if isinstance(root, Path) else (name for name in root.files() if not is_clutter(name))
    images: list[str] = []
    others: list[str] = []
    for name in sorted(names, key=lambda name: name.replace("/", "\0")):
        (images if has_image_name(name) or _may_be_image(root / name) else others).append(name)
    return images, others


def folder_source(root: Place, names: Sequence[str], groups: str | None) -> Source:
    """An image's label is the top subfolder that holds it; its group, if asked for, the folder that does directly."""
    only_folder_groups(root, groups)

    def samples() -> Iterator[Sample]:
        for name in names:
            place, (top, below, _) = root / name, name.partition("/")
            yield Sample(str(place), place, top if below else None, str(place.parent) if groups == "folder" else None)

    return Source(str(root), samples, len(names))


def zip_folder(file: Place) -> Remote:
    """A zip file as a folder; or the one folder in it, where that is all that it holds."""
    from fsspec.implementations.zip import ZipFileSystem

    with reaching(file):
        root = Remote(ZipFileSystem(str(file) if isinstance(file, Path) else file.open("rb")), "", f"{file}/")
    tops = {name.partition("/")[:2] for name in root.files() if not is_clutter(name)}
    return root / top[0] if len(tops) == 1 and (top := tops.pop())[1] else root


def only_folder_groups(place: object, groups: str | None) -> None:
    if groups not in (None, "folder", "none"):
        raise WhyoodError(f"{place} has no column {groups!r}: use --groups folder")


def is_clutter(path: str) -> bool:
    """Whether a relative path is, or lies in, something hidden or left by the system."""
    return any((part.startswith(".") and part != ".") or part.lower() in _CLUTTER for part in path.split("/"))


def _may_be_image(place: Place) -> bool:
    """Reading the start of every remote file would be slow, so there only a name without a suffix counts."""
    return holds_image(place) if isinstance(place, Path) else not place.suffix and not is_lookalike(place.name)


def _walk(root: Path) -> Iterator[str]:
    """Each folder is listed once, under its own name before that of any link to it."""
    seen: set[Path] = set()
    folders, links = [""], deque[str]()
    while folders or links:
        start = folders.pop() if folders else links.popleft()
        real = (root / start).resolve()
        upwards = start and any(own.resolve().is_relative_to(real) for own in (root, (root / start).parent))
        if real in seen or upwards:
            continue
        seen.add(real)
        with reaching(root / start), os.scandir(root / start) as listing:
            entries = sorted((entry for entry in listing if not is_clutter(entry.name)), key=lambda entry: entry.name)
        for entry in entries:
            # DirEntry raises on a link that points at itself.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                (links if entry.is_symlink() else folders).append(f"{start}{entry.name}/")
            else:
                yield start + entry.name

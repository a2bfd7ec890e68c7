"""Images in a folder: flat, or with one subfolder a class."""

import os
from collections.abc import Iterator
from pathlib import Path

from whyood.errors import WhyoodError
from whyood.images.decode import SUFFIXES
from whyood.images.sample import Sample, Source

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def open_folder(root: Path, groups: str | None = None) -> Source:
    """List `root` at any depth, in name order. An image's label is the top subfolder that holds it.

    With `groups="folder"`, its group is the folder that holds it directly.
    """
    if groups not in (None, "folder"):
        raise WhyoodError(f"{root} is a folder, so it has no column {groups!r}: use --groups folder")
    samples, skipped = [], []
    for path, label in _walk(root, None, frozenset()):
        if path.suffix.lower() in SUFFIXES:
            samples.append(Sample(str(path), path, label, str(path.parent) if groups else None))
        else:
            skipped.append(str(path))
    if not samples:
        others = f", only {len(skipped)} other files such as {Path(skipped[0]).name}" if skipped else ""
        raise WhyoodError(f"no images in {root}{others}")
    return Source(str(root), lambda: samples, len(samples), skipped)


def _walk(folder: Path, label: str | None, above: frozenset[Path]) -> Iterator[tuple[Path, str | None]]:
    real = folder.resolve()
    if any(seen.is_relative_to(real) for seen in above):  # a link back up the tree
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise WhyoodError(f"can't list {folder}: {error.strerror}") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        path = folder / entry.name
        # DirEntry raises on a link that points at itself, where Path answers False.
        if path.is_dir() if entry.is_symlink() else entry.is_dir():
            yield from _walk(path, label or entry.name, above | {real})
        else:
            yield path, label

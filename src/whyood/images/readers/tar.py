"""Images in tar files: WebDataset shards, where `0001.cls` or `0001.json` labels `0001.jpg`, or packed folders."""

import json
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name
from whyood.images.locations import Location, check_size
from whyood.images.readers import manifest
from whyood.images.readers.columns import LABELS, as_text, find_column, find_group_column
from whyood.images.readers.containers import is_within
from whyood.images.readers.contents import Contents, read_contents
from whyood.images.readers.folder import find_packed_folder, is_system_file
from whyood.images.readers.label_tables import is_label_table, read_listed_images
from whyood.images.readers.masks import separate_masks
from whyood.images.sample import FitLimits, Sample, Source, read_until_damaged

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MOST_METADATA_BYTES = 1 << 20
_MOST_OF_A_KEY = 16
_READ_WHOLE = (b"L", b"K", b"x", b"X", b"g")  # long names and pax headers


def open_tar(file: Location, groups: str | None = None, inner: str = "", *, alone: bool = True) -> Source:
    """Stream `file`. Without a label of its own, an image has that which it would have if unpacked.

    `groups` is "folder", a field of the JSON, a table's column, or the suffix of another member. `inner` is a folder,
    pattern or table in the file. A file that is not `alone` is one of several shards, and its top folder is a class.
    """
    source_name = f"{file}/{inner}" if inner else str(file)

    @cache
    def survey() -> Contents | None:
        return _survey_members(file, groups, inner, alone=alone)

    def samples() -> Iterator[Sample]:
        contents, count = survey(), 0
        surveyed = set(contents.images if contents else ())
        for members, notes in _group_members(file):
            field = None if groups == "folder" else find_group_column(notes, groups)
            wanted = surveyed if contents else separate_masks([name for name, _ in members])[0]
            for name, data in members:
                if name not in wanted:
                    continue
                folder = posixpath.dirname(name)
                label = contents.get_label(name) if contents else posixpath.basename(folder) or None
                group = contents.tables.groups.get(name) if contents else None
                if groups == "folder":
                    group = f"{file}/{folder}"
                elif field is not None:
                    group = as_text(notes[field])
                elif groups not in (None, "none") and not (contents and contents.tables.groups):
                    raise WhyoodError(f"{file}/{name} has no field {groups!r}")
                yield Sample(f"{file}/{name}", data, as_text(notes.get(find_column(notes, LABELS))) or label, group)
                count += 1
        for path in contents.tables.missing if contents else ():
            yield Sample(f"{file}/{path}", ImageError("No such file or directory"))
        if not count:
            raise ValueError("it holds no images")

    def find_limits() -> FitLimits:
        return contents.limits if (contents := survey()) else FitLimits()

    masks = [f"{file}/{name}" for name in contents.masks] if alone and (contents := survey()) else []
    return Source(source_name, lambda: read_until_damaged(samples(), file), None, masks, find_limits)


def _survey_members(file: Location, groups: str | None, inner: str, *, alone: bool) -> Contents | None:
    """Find what the names and tables in a packed folder mean. Return None for what is read only once."""
    if isinstance(file, Path) and file.is_fifo() and not inner:
        return None
    names: list[str] = []
    tables: dict[str, bytes] = {}
    has_notes, previous = False, ""
    # Damage gets its error row when the images are read.
    with suppress(Exception), _open_archive(file, seek=isinstance(file, Path)) as archive:
        for name, member in _list_members(archive):
            if has_image_name(name):
                names.append(name)
            elif is_label_table(name) or (name == inner and name.lower().endswith(manifest.SUFFIXES)):
                tables[name] = content if isinstance(content := _read_content(archive, member), bytes) else b""
            has_notes, previous = has_notes or _are_image_and_note(previous, name), name
            if not inner and _is_shard(names, has_notes=has_notes, alone=alone):
                return None
    if inner in tables:
        return _list_table_images(str(file), inner, tables[inner], names, groups)
    kept = [name for name in names if is_within(name, inner)]
    if inner and not kept:
        raise WhyoodError(f"no images in {file}/{inner}")
    if inner:
        fixed = f"{inner}/".partition("*")[0] if kept != [inner] else inner
        start = fixed[: fixed.rfind("/") + 1]
    else:
        start = find_packed_folder(names) if alone else ""
    contents = read_contents(str(file), kept, list(tables), tables.__getitem__, groups, start)
    return replace(contents, limits=FitLimits(contents.limits.refusal)) if has_notes else contents


def _are_image_and_note(*names: str) -> bool:
    """Tell whether two members are an image and the file that labels it, as in WebDataset."""
    has_note = any(name.endswith((".cls", ".json")) for name in names)
    return has_note and any(map(has_image_name, names)) and len({_split_name(name)[0] for name in names}) == 1


def _is_shard(images: list[str], *, has_notes: bool, alone: bool) -> bool:
    """Tell from its first images that a file is a shard, whose names say nothing that is worth a second reading."""
    if not 0 < len(images) <= _MOST_OF_A_KEY:
        return False
    is_flat = not any("/" in name for name in images)
    if alone:
        return has_notes and is_flat
    return has_notes or (is_flat and len(images) == _MOST_OF_A_KEY)


def _list_table_images(root: str, table: str, content: bytes, names: list[str], groups: str | None) -> Contents:
    """Return the contents that one of the file's tables lists."""
    found = read_listed_images(root, table, content, separate_masks(names)[0], None if groups == "folder" else groups)
    return Contents(found.listed[table], [], {}, found, FitLimits())


def _group_members(file: Location) -> Iterator[tuple[list[tuple[str, Any]], dict[str, Any]]]:
    """The images of each run of members whose names agree up to the first dot, and what the others say."""
    images: list[tuple[str, Any]] = []
    notes: dict[str, Any] = {}
    try:
        for _, members in groupby(_read_members(file), lambda member: _split_name(member[0])[0]):
            for name, data in members:
                if has_image_name(name):
                    images.append((name, data))
                else:
                    notes |= _parse_metadata(_split_name(name)[1], data)
                if len(images) == _MOST_OF_A_KEY:  # as with frame.0001.png, frame.0002.png and so on
                    yield images, notes
                    images = []
            yield images, notes
            images, notes = [], {}
    except Exception:
        yield images, notes  # those read before the damage
        raise


def _split_name(name: str) -> tuple[str, str]:
    folder, base = posixpath.split(name)
    stem, _, suffix = base.partition(".")
    return f"{folder}/{stem}", suffix


def _parse_metadata(suffix: str, content: bytes) -> dict[str, Any]:
    if suffix.lower() != "json":
        return {suffix: content.strip()}
    try:
        fields = json.loads(content)
    except ValueError, RecursionError:
        return {}
    return fields if isinstance(fields, dict) else {}


def _read_members(file: Location) -> Iterator[tuple[str, Any]]:
    with _open_archive(file, seek=False) as archive:
        for name, member in _list_members(archive):
            if has_image_name(name) or (member.isfile() and member.size <= _MOST_METADATA_BYTES):
                yield name, _read_content(archive, member)


@contextmanager
def _open_archive(file: Location, *, seek: bool) -> Iterator[tarfile.TarFile]:
    """Open a tar file. With `seek`, the content of a plain one is skipped and not read."""
    mode: Any = "r:*" if seek else "r|*"
    with file.open("rb") as stream, tarfile.open(fileobj=stream, mode=mode, tarinfo=_StrictHeader) as archive:
        yield archive


def _list_members(archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        name = posixpath.normpath(member.name).lstrip("/")
        if not (member.isdir() or is_system_file(name.replace("../", ""))):
            yield name, member


def _read_content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes | ImageError:
    try:
        check_size(member.size)
    except ImageError as error:
        return error
    content = archive.extractfile(member) if member.isfile() else None
    return content.read() if content else ImageError("a link, not a file: pack it with tar -h --hard-dereference")


class _StrictHeader(tarfile.TarInfo):
    """A header that raises if damaged. tarfile would take it for the archive's end, and lose the rest unseen."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"damaged or cut short ({error})") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Self:  # tarfile's hook for subclasses
        if self.type in _READ_WHOLE and self.size > _MOST_METADATA_BYTES:
            raise tarfile.ReadError(f"a header is over the limit of {_MOST_METADATA_BYTES:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]

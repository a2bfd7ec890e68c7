"""Images in tar files: WebDataset shards, where `0001.cls` or `0001.json` labels `0001.jpg`, or packed folders."""

import json
import posixpath
import tarfile
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Self

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.formats import has_image_name
from whyood.images.locations import Location, check_size
from whyood.images.readers.columns import LABELS, as_text, find_column
from whyood.images.readers.folder import is_system_file
from whyood.images.sample import Sample, Source, read_until_damaged
from whyood.io.read_tables import normalise_heading

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MOST_METADATA_BYTES = 1 << 20
_MOST_OF_A_KEY = 16
_READ_WHOLE = (b"L", b"K", b"x", b"X", b"g")  # long names and pax headers


def open_tar(file: Location, groups: str | None = None) -> Source:
    """Stream `file` once through. Without a label of its own, an image has that of the folder that holds it.

    `groups` is "folder", a field of the JSON, or the suffix of another member.
    """

    def samples() -> Iterator[Sample]:
        count = 0
        for names, notes in _group_members(file):
            group: Any = find_column(notes, [normalise_heading(groups)]) if groups else None
            if names and group is None and groups not in (None, "folder", "none"):
                raise WhyoodError(f"{file}/{names[0][0]} has no field {groups!r}")
            for name, data in names:
                folder = posixpath.dirname(name)
                label = as_text(notes.get(find_column(notes, LABELS))) or posixpath.basename(folder) or None
                own = f"{file}/{folder}" if groups == "folder" else as_text(notes.get(group))
                yield Sample(f"{file}/{name}", data, label, own)
                count += 1
        if not count:
            raise ValueError("it holds no images")

    return Source(str(file), lambda: read_until_damaged(samples(), file))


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
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _read_members(file: Location) -> Iterator[tuple[str, Any]]:
    with file.open("rb") as stream, tarfile.open(fileobj=stream, mode="r|*", tarinfo=_StrictHeader) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            name = posixpath.normpath(member.name).lstrip("/")
            is_image = has_image_name(name)
            if member.isdir() or is_system_file(name.replace("../", "")):
                continue
            if is_image or (member.isfile() and member.size <= _MOST_METADATA_BYTES):
                yield name, _read_content(archive, member)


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

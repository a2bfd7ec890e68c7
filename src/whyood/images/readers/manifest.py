"""Images that a text file lists: a table of `path`, and optionally `label` and `group`; or a path a line."""

import logging
import os
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from whyood.errors import ImageError, WhyoodError, join_first
from whyood.images.decoding.formats import has_image_name
from whyood.images.locations import Location, is_url, read_bytes, read_errors
from whyood.images.readers.columns import IMAGES, LABELS, PATHS, Columns, find_column, locate_listed
from whyood.images.sample import Sample, Source
from whyood.io import read_tables

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".lst")
_TOP = 30
_NUMBERED = re.compile(r"(.*\S)\s+(-?\d+)")

ManifestRow = tuple[int, dict[str, str]]


def open_manifest(file: Location, groups: str | None = None) -> Source:
    """Open the images that a text file lists, by paths that start from its folder.

    A column `group` is used unless `groups` names another, or is "none".
    """
    records = _read_manifest(file)
    names = list(records[0][1])
    wanted = None if groups == "folder" else groups or find_column(names, ["group"])
    columns = Columns.of(names, file, wanted, _find_path_column(records, file))
    lines, paths = [line for line, _ in records], [row[columns.image] for _, row in records]
    labels, members = (_unify_spellings([row.get(c, "") for _, row in records]) for c in (columns.label, columns.group))
    folder = _find_base_folder(file, paths)

    def samples() -> Iterator[Sample]:
        for line, path, label, group in zip(lines, paths, labels, members, strict=True):
            location = _locate_path(path, folder) if path else ImageError("the row has no path")
            if isinstance(location, ImageError):
                yield Sample(f"{file}, line {line}", location, label, group)
            else:
                yield Sample(str(location), location, label, str(location.parent) if groups == "folder" else group)

    return Source(str(file), samples, len(paths))


@dataclass(frozen=True)
class _Download:
    """A local copy, which messages call by its URL."""

    copy: Path
    url: Location

    def __fspath__(self) -> str:
        return str(self.copy)

    def __str__(self) -> str:
        return str(self.url)


def _read_manifest(file: Location) -> list[ManifestRow]:
    if isinstance(file, Path):
        return _parse_manifest(file)
    with read_errors(file), tempfile.TemporaryDirectory() as folder:
        try:
            Path(folder, "list").write_bytes(read_bytes(file))
        except ImageError as error:
            raise WhyoodError(f"can't read {file}: {error}") from error
        return _parse_manifest(_Download(Path(folder, "list"), file))


def _parse_manifest(file: os.PathLike[str]) -> list[ManifestRow]:
    rows = read_tables.read_rows(file)
    first = next((n for n, (_, cells) in enumerate(rows[:_TOP]) if any(map(_is_image, cells))), None)
    # Only what stands above the first image can be a header: a class may well be called "file".
    known = {*PATHS, *IMAGES, *LABELS, "group"}
    header = [
        cells
        for _, cells in rows[: _TOP if first is None else first]
        if known & set(map(read_tables.normalise_heading, cells))
    ]
    widest = max((len(cells) for _, cells in rows[first or 0 :]), default=0)
    if header and (widest == 1 or max(map(len, header)) > 1):
        records = read_tables.read_records(
            rows, known & {read_tables.normalise_heading(c) for cells in header for c in cells}, file
        )
    else:
        records = _parse_plain_list(file, rows) or _parse_by_position(file, rows, first)
    if not records:
        raise WhyoodError(f"{file} lists no images: it needs a column 'path', or an image file's name on each line")
    return records


def _parse_plain_list(file: os.PathLike[str], rows: list[read_tables.NumberedRow]) -> list[ManifestRow] | None:
    """A path a line, which may hold commas; or a path, a space and a number, as benchmarks list them."""
    if any(_is_image(cell) for _, cells in rows for cell in cells[:-1]):
        return None
    lines = dict(read_tables.read_lines(file))
    texts = [(n, cells[0] if len(cells) == 1 else lines[n]) for n, cells in rows]
    records: list[ManifestRow] = []
    for number, text in texts:
        numbered = _NUMBERED.fullmatch(text)
        path, label = numbered.groups() if numbered and _is_image(numbered[1]) else (text, "")
        if records or _is_image(path) or Path(file).parent.joinpath(path[:200]).is_file():  # else a title
            records.append((number, {"path": path, "label": label}))
    return None if records and _is_table(records, Path(file).parent, rows) else records


def _is_table(records: list[ManifestRow], folder: Path, rows: list[read_tables.NumberedRow]) -> bool:
    """Whether `cat,a.jpg` is a label and a path, and not a name with a comma."""
    split = {number for number, cells in rows if len(cells) > 1}
    return all(n in split for n, _ in records) and not any(
        _exists(_locate_path(r["path"], folder)) for _, r in records[:_TOP]
    )


def _parse_by_position(
    file: os.PathLike[str], rows: list[read_tables.NumberedRow], first: int | None
) -> list[ManifestRow]:
    if first is None:
        return []
    line, cells = rows[first]
    headed = first > 0 and len(rows[first - 1][1]) >= len(cells)
    if headed or not _is_image(cells[0]) or any(len(cells) > 3 for _, cells in rows[first:]):
        raise WhyoodError(
            f"{file}, line {rows[first - 1][0] if headed else line}: can't tell which column is which; head them "
            "path, and optionally label and group"
        )
    names = ("path", "label", "group")
    return [(number, dict(zip(names, [*cells, "", ""], strict=False))) for number, cells in rows[first:]]


def _is_image(cell: str) -> bool:
    return has_image_name(cell) or is_url(cell)


def _find_path_column(records: list[ManifestRow], file: Location) -> str:
    """Find the column of paths by its heading; or, where that is unknown or several fit, by what it holds."""
    names = list(records[0][1])
    holding = [name for name in names if any(_is_image(row[name]) for _, row in records[:_TOP])]
    column = find_column(holding, PATHS + IMAGES) or (
        holding[0] if len(holding) == 1 else find_column(names, PATHS + IMAGES)
    )
    if column is None:
        raise WhyoodError(f"{file} needs one column 'path'; it has {join_first(names, 8)}")
    return column


def _find_base_folder(file: Location, paths: list[str]) -> Location:
    """The file's folder; or the working folder, where only that has the images, as for a table of scores."""
    some_paths = list(islice(filter(None, paths[:: 1 + len(paths) // _TOP]), _TOP))
    if not isinstance(file, Path) or any(map(is_url, some_paths)):
        return file.parent
    for folder in (file.parent, Path()):
        if any(_exists(_locate_path(path, folder)) for path in some_paths):
            return folder
    raise WhyoodError(f"the images in {file} are not in its folder or the working folder: {join_first(some_paths, 2)}")


def _locate_path(path: str, folder: Location) -> Location | ImageError:
    """Locate a listed file, allowing for Windows' backslashes and for accents that macOS stores apart from letters."""
    location = locate_listed(path, folder)
    if isinstance(location, Path) and ("\\" in path or not path.isascii()) and not _exists(location):
        plain = path.replace("\\", "/")
        spellings = (plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
        return next(filter(_exists, (locate_listed(spelling, folder) for spelling in spellings)), location)
    return location


def _exists(location: Location | ImageError) -> bool:
    return isinstance(location, Path) and os.path.exists(location)  # noqa: PTH110 (Path's raises on a long name)


def _unify_spellings(values: list[str]) -> list[str | None]:
    """Give one spelling to labels such as `Cat` and `cat`, or `1` and `1.0`. Single letters stay apart."""
    spellings: dict[str, str] = {}
    chosen: dict[str, str | None] = {"": None}
    for value, _ in Counter(filter(None, values)).most_common():
        plain = value[:-2] if re.fullmatch(r"-?\d+[.,]0", value) else value
        key = unicodedata.normalize("NFKC", " ".join(plain.split())).removesuffix(".")
        chosen[value] = spellings.setdefault(key.casefold() if len(key) > 1 else key, plain)
        if chosen[value] != plain:
            log.info("Reading %r as %r.", value, chosen[value])
    return [chosen[value] for value in values]

"""Reading the paths, labels and groups in a text file: a table, JSON lines, or a path a line."""

import json
import logging
import os
import re
import tempfile
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyood.errors import ImageError, WhyoodError, first_line, join_first
from whyood.images.decoding.formats import has_image_name
from whyood.images.locations import Location, is_url, read_errors
from whyood.images.readers.columns import (
    GROUPS,
    IDS,
    IMAGES,
    LABELS,
    PATHS,
    Columns,
    as_text,
    find_column,
    locate_listed,
)
from whyood.io import read_tables

log = logging.getLogger(__name__)

_TOP = 30
_NUMBERED = re.compile(r"(.*\S)\s+(-?\d+)")
_ANSWERS = ("breed", "species", "diagnosis", "dx")
_HEADINGS = frozenset({*PATHS, *IMAGES, *IDS, *LABELS, *GROUPS})

ManifestRow = tuple[int, dict[str, str]]


class NoPathsError(WhyoodError):
    """A table is not one of images."""


@dataclass(frozen=True)
class Listing:
    """The rows of the file `name`, as columns. `lines` has the number of each row's line."""

    name: str
    lines: list[int]
    paths: list[str]
    labels: list[str | None]
    groups: list[str | None]


def read_listing(file: os.PathLike[str], groups: str | None) -> Listing:
    """Read a local file. A column `group` is used unless `groups` names another, or is "none"."""
    records = _parse_json_lines(file) if Path(file).suffix.lower() == ".jsonl" else _parse_manifest(file)
    if not records:
        raise NoPathsError(f"{file} lists no images: it needs a column 'path', or an image file's name on each line")
    names = list(records[0][1])
    columns = Columns.of(names, file, groups, _find_path_column(records, file))
    label: Any = columns.label or _find_answer_column(records, columns)
    labels, members = (_unify_spellings([row.get(c, "") for _, row in records]) for c in (label, columns.group))
    return Listing(
        str(file), [line for line, _ in records], [row[columns.image] for _, row in records], labels, members
    )


def parse_listing(content: bytes, name: str, groups: str | None) -> Listing:
    """Read the `content` of a file that is behind a URL or in an archive, which messages call `name`."""
    with read_errors(name), tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "list.jsonl" if name.partition("?")[0].lower().endswith(".jsonl") else "list")
        copy.write_bytes(content)
        return read_listing(_Copy(copy, name), groups)


@dataclass(frozen=True)
class _Copy:
    """A local copy, which messages call by the original's name."""

    path: Path
    name: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name


def _parse_json_lines(file: os.PathLike[str]) -> list[ManifestRow]:
    records = []
    for number, line in read_tables.read_lines(file):
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise WhyoodError(f"{file}, line {number} is not JSON: {first_line(error)}") from error
        if not isinstance(fields, dict):
            raise WhyoodError(f'{file}, line {number} must be an object, such as {{"file_name": "a.jpg"}}')
        row = {read_tables.normalise_heading(key): (as_text(value) or "").strip() for key, value in fields.items()}
        records.append((number, row))
    blank = dict.fromkeys((key for _, row in records for key in row), "")
    return [(number, blank | row) for number, row in records]


def _parse_manifest(file: os.PathLike[str]) -> list[ManifestRow]:
    rows = read_tables.read_rows(file)
    first = next((n for n, (_, cells) in enumerate(rows[:_TOP]) if any(map(_is_image, cells))), None)
    # Only what stands above the first image can be a header: a class may well be called "file".
    header = [
        cells
        for _, cells in rows[: _TOP if first is None else first]
        if _HEADINGS & set(map(read_tables.normalise_heading, cells))
    ]
    widest = max((len(cells) for _, cells in rows[first or 0 :]), default=0)
    if header and (widest == 1 or max(map(len, header)) > 1):
        headings = _HEADINGS & {read_tables.normalise_heading(cell) for cells in header for cell in cells}
        return read_tables.read_records(rows, headings, file) or []
    return _parse_plain_list(file, rows) or _parse_by_position(file, rows, first)


def _parse_plain_list(file: os.PathLike[str], rows: list[read_tables.NumberedRow]) -> list[ManifestRow] | None:
    """A path a line, which may hold commas; or a path, a space and a number, as benchmarks list them."""
    if any(_is_image(cell) for _, cells in rows for cell in cells[:-1]):
        return None
    lines = dict(read_tables.read_lines(file))
    texts = [(n, cells[0] if len(cells) == 1 else lines[n]) for n, cells in rows]
    records: list[ManifestRow] = []
    has_bare_names = bool(texts) and "." not in texts[-1][1]
    for number, text in texts:
        numbered = _NUMBERED.fullmatch(text)
        path, label = numbered.groups() if numbered and _is_image(numbered[1]) else (text, "")
        if records or not _is_title(path, Path(file).parent, has_bare_names=has_bare_names):
            records.append((number, {"path": path, "label": label}))
    return None if records and _is_table(records, Path(file).parent, rows) else records


def _is_title(line: str, folder: Path, *, has_bare_names: bool) -> bool:
    """Tell whether a line above all paths is a title, and not the path of a file, which may be missing."""
    if _is_image(line) or (folder / line[:200]).is_file():
        return False
    if read_tables.normalise_heading(line) in _HEADINGS:
        return True
    is_word = len(line.split()) == 1
    has_suffix = bool(re.search(r"\w\.[A-Za-z]\w{1,4}$", line))
    return not (has_suffix or re.match(r"\S*[/\\]", line) or (is_word and has_bare_names))


def _is_table(records: list[ManifestRow], folder: Path, rows: list[read_tables.NumberedRow]) -> bool:
    """Whether `cat,a.jpg` is a label and a path, and not a name with a comma."""
    split = {number for number, cells in rows if len(cells) > 1}
    return all(n in split for n, _ in records) and not any(
        is_local_file(locate_path(r["path"], folder)) for _, r in records[:_TOP]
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


def _find_path_column(records: list[ManifestRow], file: object) -> str:
    """Find the column of paths by its heading; or, where that is unknown or several fit, by what it holds."""
    names = list(records[0][1])
    holding = [name for name in names if any(_is_image(row[name]) for _, row in records[:_TOP])]
    column = find_column(holding, PATHS + IMAGES) or (
        holding[0] if len(holding) == 1 else find_column(names, PATHS + IMAGES + IDS)
    )
    if column is None:
        raise NoPathsError(f"{file} needs one column 'path'; it has {join_first(names, 8)}")
    return column


def _find_answer_column(records: list[ManifestRow], columns: Columns) -> str | None:
    """Return the labels of a competition's table: a column such as `breed`, or the only one, if its values repeat."""
    if columns.image not in IDS:
        return None
    others = [name for name in records[0][1] if name not in (columns.image, columns.group)]
    is_only_answer = len(others) == 1 and 2 * len({row[others[0]] for _, row in records}) <= len(records)
    return others[0] if is_only_answer else find_column(others, _ANSWERS)


def locate_path(path: str, folder: Location) -> Location | ImageError:
    """Locate a listed file, allowing for Windows' backslashes and for accents that macOS stores apart from letters."""
    location = locate_listed(path, folder)
    if isinstance(location, Path) and ("\\" in path or not path.isascii()) and not is_local_file(location):
        plain = path.replace("\\", "/")
        spellings = (plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain))
        return next(filter(is_local_file, (locate_listed(spelling, folder) for spelling in spellings)), location)
    return location


def is_local_file(location: Location | ImageError) -> bool:
    """Tell whether a listed file is on this machine."""
    return isinstance(location, Path) and location.exists()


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

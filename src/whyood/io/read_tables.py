"""The one reader of users' lists and tables, as people type them and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice

from whyood.errors import WhyoodError
from whyood.io.atomic import StrPath, expand_home

NumberedRow = tuple[int, list[str]]

MOST_BYTES = 1 << 30
# Of two that fit equally the earlier wins, because commas also occur inside names and numbers.
_SEPARATORS = "\t;|,"
_ROWS_TO_JUDGE_BY = 200
_ROWS_ABOVE_HEADER = 20
_SPACES = " \t\r\n\u00a0\u200b\u202f\u3000\ufeff"


def read_lines(path: StrPath) -> list[tuple[int, str]]:
    """The number and stripped text of each line that isn't blank, for a list whose entries may hold commas."""
    lines = (line.strip(_SPACES) for line in read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def read_rows(path: StrPath) -> list[NumberedRow]:
    """The line number and stripped cells of each row that isn't blank, less its trailing empty cells.

    Cells are separated by commas, semicolons, tabs or bars: whichever gives most rows one width.
    """
    text = read_text(path)
    if stated := re.match(r'"?sep=(.)"?[ \t,;]*(?=\n)', text, re.IGNORECASE):  # Excel's hint
        separator, text = stated[1], text[stated.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda mark: _count_regular_rows(text[: 1 << 18], mark))
    rows = []
    for number, cells in _split_rows(text, separator, path):
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows


def read_records(
    rows: list[NumberedRow], names: Collection[str], path: StrPath
) -> list[tuple[int, dict[str, str]]] | None:
    """The rows below the header, each as {heading: cell}; None if no row near the top has one of `names`.

    The keys are in the form that `heading` gives. Titles above the header and repeats of it are left out.
    """
    wanted = {normalise_heading(name) for name in names}
    top = [[normalise_heading(cell) for cell in cells] for _, cells in rows[:_ROWS_ABOVE_HEADER]]
    header = max(top, key=lambda cells: (len(wanted.intersection(cells)), sum(map(bool, cells))), default=[])
    if wanted.isdisjoint(header):
        return None
    start = top.index(header)
    if twice := [name for name in sorted(wanted) if header.count(name) > 1]:
        raise WhyoodError(f"{path}, line {rows[start][0]}: two columns are headed {twice[0]!r}")
    records = []
    for number, cells in rows[start + 1 :]:
        if len(cells) > len(header):
            raise WhyoodError(
                f"{path}, line {number}: {len(cells)} cells under a header of {len(header)}; put a cell that "
                "holds the separator in quotation marks"
            )
        if cells != rows[start][1]:
            records.append((number, dict(zip(header, cells + [""] * (len(header) - len(cells)), strict=True))))
    return records


def find_list_heading(rows: list[NumberedRow], names: Collection[str]) -> int | None:
    """Return the index of the row that heads a table of one column, if one of `names` does.

    Only titles may stand above it. Below a row that may be an entry, such a word is one more entry.
    """
    for index, (number, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        if normalise_heading(cells[-1]) in names:
            set_apart = 0 < index <= 2 and number > rows[index - 1][0] + 1
            return index if set_apart or all(_is_title(above[-1]) for _, above in rows[:index]) else None
    return None


def _is_title(text: str) -> bool:
    return len(text.split()) > 3 or text.endswith(":") or ": " in text


def normalise_heading(cell: str) -> str:
    """A column's name whatever its case and spacing: `File Name`, `file_name` and `filename` are one."""
    return re.sub(r"[\s_-]+", "", cell.casefold())


def read_text(path: StrPath, most_bytes: int = MOST_BYTES) -> str:
    """A UTF-8 file, with or without a byte-order mark, and with any line ends made into newlines."""
    file = expand_home(path)
    try:
        if file.stat().st_size > most_bytes:
            raise WhyoodError(f"{path} is larger than the limit of {most_bytes >> 20:,} MiB")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise WhyoodError(f"can't read {path}: {error.strerror or error}") from error
    except UnicodeError as error:
        raise WhyoodError(f"{path} is not UTF-8 text: save it in that encoding") from error
    if "\0" in text:
        raise WhyoodError(f"{path} is not UTF-8 text: save it in that encoding")
    return text


def _split_rows(text: str, separator: str, path: StrPath) -> Iterator[NumberedRow]:
    # A quotation mark that is left open takes in every later line, this last one too.
    reader = csv.reader(chain(io.StringIO(text), ["\0"]), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                raise csv.Error("the file ends inside this row")
            yield number, [cell.strip(_SPACES) for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise WhyoodError(f"{path}, line {number}: {error}; is a quotation mark left open?") from error


def _count_regular_rows(text: str, separator: str) -> int:
    """How many of the first rows have the commonest width above one."""
    widths: Counter[int] = Counter()
    with suppress(WhyoodError):
        for _, cells in islice(_split_rows(text, separator, ""), _ROWS_TO_JUDGE_BY):
            widths[len(cells)] += len(cells) > 1 and any(cells)
    return max(widths.values(), default=0)

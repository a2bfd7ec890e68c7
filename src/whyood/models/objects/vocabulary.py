"""The names of the concepts to look for."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyood.errors import WhyoodError, first_line
from whyood.io.atomic import StrPath, expand_home
from whyood.io.read_tables import (
    NumberedRow,
    find_list_heading,
    normalise_heading,
    read_lines,
    read_records,
    read_rows,
    read_text,
)

MOST_NAMES = 50_000
# LVIS's training annotations, the largest such file in common use, take 1.1 GB.
MOST_JSON_BYTES = 2 << 30
_MOST_LIST_BYTES = 16 << 20
_OPEN_IMAGES_ID = re.compile(r"/[a-z]+/\w+", re.IGNORECASE)
_WHOLE = re.compile(r"0|[1-9][0-9]{0,18}")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_NAME_COLUMNS = (
    "displayname",
    "name",
    "names",
    "classname",
    "categoryname",
    "concept",
    "concepts",
    "class",
    "classes",
    "category",
    "categories",
)
_HEADINGS = (*_NAME_COLUMNS, "label", "labels")
_HEADINGS_OR_CONCEPTS = ("class", "category", "concept", "label", "labels")


class Vocabulary(NamedTuple):
    """The concepts' names, and their category `ids` in COCO-format files. A name may repeat."""

    names: tuple[str, ...]
    ids: tuple[int | str, ...]


def read_vocabulary(source: StrPath | Sequence[str]) -> Vocabulary:
    """Read `coco`, words separated by commas, a list, or a text, CSV or COCO-format JSON file."""
    if not isinstance(source, str | os.PathLike):
        return _number_names(list(source), "the vocabulary")
    if isinstance(source, str) and source.lower() == "coco":
        return load_coco_vocabulary()
    path = expand_home(source)
    is_file = path.is_file()
    if isinstance(source, str) and "," in source and not is_file:
        return _number_names([word for word in source.split(",") if word.strip()], "the vocabulary")
    if not is_file:
        raise WhyoodError(
            f"the vocabulary {str(source)!r:.200} is not `coco`, a file, or words separated by commas "
            "(put one after a lone word too)"
        )
    if path.suffix.lower() != ".json":
        return _number_names(_read_names(path), str(path))
    listed = read_json(path)
    listed = listed.get("categories") if isinstance(listed, dict) else listed
    if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
        return _number_names(listed, str(path))
    return from_categories(listed, path)


def load_coco_vocabulary() -> Vocabulary:
    """COCO's 80 names, from torchvision's list, whose positions are the ids."""
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    listed = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    ids = tuple(number for number, name in enumerate(listed) if number and name != "N/A")
    return Vocabulary(tuple(listed[number] for number in ids), ids)


def from_categories(categories: Any, path: Path) -> Vocabulary:
    """The `categories` of a COCO or LVIS file, in order of id."""
    if not isinstance(categories, list):
        raise WhyoodError(f"{path} has no list of `categories`")
    names: dict[Any, Any] = {}
    for number, item in enumerate(categories):
        key = read_id(item, "id")
        if not isinstance(key, int) or not isinstance(item.get("name"), str):
            raise WhyoodError(f"{path}: categories[{number}] needs a whole number `id` and a `name`")
        if key in names:
            raise WhyoodError(f"{path}: categories[{number}] repeats the id {key}")
        names[key] = item["name"]
    ids = tuple(sorted(names))
    return Vocabulary(_clean_names([names[key] for key in ids], str(path)), ids)


def read_id(item: Any, field: str) -> int | str | None:
    """An id in a JSON object, if it has one. 7, 7.0 and "7" are the same, because exporters write all three."""
    value = item.get(field) if isinstance(item, dict) else None
    if (isinstance(value, float) and value.is_integer()) or (isinstance(value, str) and _WHOLE.fullmatch(value)):
        return int(value)
    return value if isinstance(value, int | str) else None


def read_json(path: Path) -> Any:
    """Read a COCO-format file, without its outlines."""
    try:
        return json.loads(read_text(path, MOST_JSON_BYTES), object_hook=_drop_outline)
    except json.JSONDecodeError as error:
        raise WhyoodError(f"{path} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from error
    except WhyoodError:
        raise
    except (ValueError, RecursionError) as error:  # a number of thousands of digits, or lists as deep
        raise WhyoodError(f"can't read {path}: {first_line(error)}") from error


def _drop_outline(item: dict[str, Any]) -> dict[str, Any]:
    """Drop an annotation's outline. Those are most of a file, and would take ten times its size in memory."""
    item.pop("segmentation", None)
    return item


def _read_names(path: Path) -> list[str]:
    """The names in a list, in one line of words, or in a table such as Open Images' class descriptions."""
    if path.stat().st_size > _MOST_LIST_BYTES:
        raise WhyoodError(f"{path} is larger than a list of names can be, which is {_MOST_LIST_BYTES >> 20} MiB")
    rows = [(number, cells) for number, cells in read_rows(path) if not cells[0].startswith("#")]
    if rows and rows[0][1][-1].endswith(":"):  # a title
        del rows[0]
    filled = [[cell for cell in cells if cell] for _, cells in rows]
    if any(_OPEN_IMAGES_ID.fullmatch(cell) for cells in filled for cell in cells):
        return _read_open_images_names(rows, path)
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    if len(rows) == 1 and len(filled[0]) > 1:
        is_header = is_sheet and not set(_NAME_COLUMNS).isdisjoint(map(normalise_heading, filled[0]))
        return [] if is_header else filled[0]

    several = [index for index, cells in enumerate(filled) if len(cells) > 1]
    if 2 * len(several) > len(rows):
        # In a text file, any later line with a comma may be a concept and its synonym.
        is_headed = is_sheet or not set(_HEADINGS).isdisjoint(map(normalise_heading, filled[several[0]]))
        start = 0 if is_headed else None
    else:
        start = _find_heading(rows, path, is_sheet=is_sheet)
    if start is not None and (records := read_records(rows[start:], _HEADINGS, path)) is not None:
        column = next((name for name in _HEADINGS if records and name in records[0][1]), "")
        if blank := [number for number, record in records if not record[column]]:
            raise WhyoodError(f"{path}, line {blank[0]}: the column {column!r} is empty")
        return [record[column] for _, record in records]
    if several and (is_sheet or any(filled[index][0].isdecimal() for index in several)):
        line = rows[several[0]][0]
        raise WhyoodError(f"{path}, line {line} has several columns: head the one that holds the concepts `name`")
    lines = dict(read_lines(path))  # in a plain list, a comma is part of a name
    return [cells[0] if len(cells) == 1 else lines[number] for (number, _), cells in zip(rows, filled, strict=True)]


def _find_heading(rows: list[NumberedRow], path: Path, *, is_sheet: bool) -> int | None:
    """Return the index of the row that heads a list. In a text file only the first can."""
    for index, (_, cells) in enumerate(rows):
        if is_sheet and len(cells) > 1 and not set(_HEADINGS).isdisjoint(map(normalise_heading, cells)):
            return index  # of a table whose other columns are mostly empty
    start = find_list_heading(rows if is_sheet else rows[:1], _HEADINGS)
    if start is not None:
        number, word = rows[start][0], rows[start][1][-1]
        if normalise_heading(word) in (("label", "labels") if is_sheet else _HEADINGS_OR_CONCEPTS):
            raise WhyoodError(
                f"{path}, line {number}: {word!r} may be a heading or a concept: remove a heading, or put a line "
                "`name` above a concept"
            )
    return start


def _read_open_images_names(rows: list[NumberedRow], path: Path) -> list[str]:
    """Open Images' tables, with or without a header: a name beside each id such as /m/011k07."""
    names = []
    for number, cells in rows:
        others = [cell for cell in cells if not _OPEN_IMAGES_ID.fullmatch(cell)]
        if len(others) < len(cells):
            names.append(next((cell for cell in others if cell and not cell.isdecimal()), ""))
            if not names[-1]:
                raise WhyoodError(f"{path}, line {number} has an Open Images id but no name")
    return names


def _number_names(names: list[str], where: str) -> Vocabulary:
    """Names with the ids 1, 2, 3, ..., or with COCO's, which have gaps, if they are COCO's."""
    cleaned = _clean_names(names, where)
    if len(cleaned) == 80 and tuple(name.lower() for name in cleaned) == load_coco_vocabulary().names:
        return Vocabulary(cleaned, load_coco_vocabulary().ids)
    return Vocabulary(cleaned, tuple(range(1, len(cleaned) + 1)))


def _clean_names(names: list[str], where: str) -> tuple[str, ...]:
    if not names:
        raise WhyoodError(f"{where} is empty: a vocabulary needs at least one name")
    if len(names) > MOST_NAMES:
        raise WhyoodError(f"{where} has {len(names):,} names, and the most is {MOST_NAMES:,}")
    cleaned = tuple(" ".join(name.replace("_", " ").split()) if isinstance(name, str) else "" for name in names)
    for number, name in enumerate(cleaned):
        if not name or _UNPRINTABLE.search(name):
            raise WhyoodError(f"{where}: entry {number + 1} is {names[number]!r:.60}, not a name")
    return cleaned

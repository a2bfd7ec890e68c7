"""The names of the concepts to look for."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from whyood.errors import WhyoodError, first_line

MOST_NAMES = 50_000
_OPEN_IMAGES_ID = re.compile(r"/[a-z]+/\w+")
_NAME_COLUMNS = ("displayname", "display name", "name", "names", "class", "category", "concept", "label")


class Vocabulary(NamedTuple):
    """Concepts are known by position, so a name may repeat. `ids` are their category ids in COCO-format files."""

    names: tuple[str, ...]
    ids: tuple[int | str, ...]


def read_vocabulary(source: str | Path | Sequence[str]) -> Vocabulary:
    """Read `coco`, words separated by commas, a list, or a text, CSV or COCO-format JSON file."""
    if not isinstance(source, str | Path):
        return _numbered(list(source), "the vocabulary")
    if isinstance(source, str) and source.lower() == "coco":
        return coco()
    path = Path(source)
    if isinstance(source, str) and "," in source and (len(source) > 250 or not path.is_file()):
        return _numbered([word for word in source.split(",") if word.strip()], "the vocabulary")
    if not path.is_file():
        raise WhyoodError(f"the vocabulary {str(source)!r} is not `coco`, a file, or words separated by commas")
    if path.suffix.lower() != ".json":
        return _numbered(_table_names(path), str(path))
    listed = read_json(path)
    listed = listed.get("categories") if isinstance(listed, dict) else listed
    if isinstance(listed, list) and all(isinstance(item, str) for item in listed):
        return _numbered(listed, str(path))
    return from_categories(listed, path)


def coco() -> Vocabulary:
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
        if not isinstance(item, dict) or not isinstance(item.get("id"), int) or not isinstance(item.get("name"), str):
            raise WhyoodError(f"{path}: categories[{number}] needs a whole number `id` and a `name`")
        if item["id"] in names:
            raise WhyoodError(f"{path}: categories[{number}] repeats the id {item['id']}")
        names[item["id"]] = item["name"]
    ids = tuple(sorted(names))
    return Vocabulary(_cleaned([names[key] for key in ids], str(path)), ids)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise WhyoodError(f"{path} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise WhyoodError(f"can't read {path}: {first_line(error)}") from error


def _table_names(path: Path) -> list[str]:
    """The names in a file of lines, of one line of words, or of a table such as Open Images' class descriptions."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise WhyoodError(f"can't read {path} as UTF-8 text: {first_line(error)}") from error
    if "\0" in text:
        raise WhyoodError(f"can't read {path} as UTF-8 text: save it in that encoding")
    lines = [line for line in text.splitlines() if line.strip(' \t,;"') and not line.lstrip().startswith("#")]
    separator = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error as error:
        raise WhyoodError(f"can't read {path} as a list of names: {error}") from error
    rows = [[cell for cell in row if cell] for row in rows]

    described = [
        row[place + 1] for row in rows for place, cell in enumerate(row[:-1]) if _OPEN_IMAGES_ID.fullmatch(cell.lower())
    ]
    if described:
        return described
    if len(rows) == 1:
        return rows[0]
    if path.suffix.lower() not in (".csv", ".tsv"):
        return [line.strip(' \t,;"') for line in lines]
    for number, row in enumerate(rows):
        header = [cell.lower() for cell in row]
        if column := next((header.index(name) + 1 for name in _NAME_COLUMNS if name in header), None):
            if short := [other for other in rows[number + 1 :] if len(other) != len(row)]:
                raise WhyoodError(f"{path}: the row {separator.join(short[0])!r} doesn't fit the header")
            return [other[column - 1] for other in rows[number + 1 :]]
        if number >= 5:
            break
    if any(len(row) > 1 for row in rows):
        raise WhyoodError(f"{path} has several columns: head the one that holds the concepts `name`")
    return [row[0] for row in rows if row]


def _numbered(names: list[str], place: str) -> Vocabulary:
    """Names with the ids 1, 2, 3, ..., or with COCO's, which have gaps, if they are COCO's."""
    cleaned = _cleaned(names, place)
    if len(cleaned) == 80 and tuple(name.lower() for name in cleaned) == coco().names:
        return Vocabulary(cleaned, coco().ids)
    return Vocabulary(cleaned, tuple(range(1, len(cleaned) + 1)))


def _cleaned(names: list[str], place: str) -> tuple[str, ...]:
    if not names:
        raise WhyoodError(f"{place} is empty: a vocabulary needs at least one name")
    if len(names) > MOST_NAMES:
        raise WhyoodError(f"{place} has {len(names):,} names, and the most is {MOST_NAMES:,}")
    cleaned = tuple(" ".join(name.replace("_", " ").split()) if isinstance(name, str) else "" for name in names)
    if "" in cleaned:
        number = cleaned.index("")
        raise WhyoodError(f"{place}: entry {number + 1} is {names[number]!r}, not a name")
    return cleaned

"""The names of a model's outputs, and which of them a user's labels mean."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from whyood.errors import WhyoodError, first_line, join_first
from whyood.io.atomic import StrPath
from whyood.io.read_tables import find_list_heading, normalise_heading, read_lines, read_records, read_rows, read_text

Names = tuple[tuple[str, ...], ...]
"""For each output, all its names, the one to show first."""

_NAME_COLUMNS = ("name", "classname", "class", "classes", "label", "labels", "category")
_NUMBER_COLUMNS = ("index", "idx", "id", "classid", "classindex", "number")
_WNID_FIRST = re.compile(r"(n\d{8})\s+(.+)")
_NUMBERED = re.compile(r'"?(\d+)"?(\s*[,;:\t]\s*|\s+)(\S.*)')


def read_classes(classes: StrPath | Sequence[str], outputs: int) -> Names:
    """Read a name for each of the head's `outputs`, from a list, or a file of one name a line, a table or JSON."""
    if not isinstance(classes, str | os.PathLike):
        where, listed = "classes", [str(name) for name in classes]
    elif Path(classes).suffix.lower() == ".json":
        where, listed = str(classes), _read_json_names(Path(classes))
    else:
        where, listed = str(classes), _read_text_names(Path(classes), outputs)
    listed = [" ".join(name.split()) for name in listed]
    if not listed or "" in listed:
        raise WhyoodError(f"{where}: class {listed.index('')} has no name" if listed else f"{where} is empty")
    if len(listed) != outputs:
        raise WhyoodError(
            f"{where} has {len(listed)} names ({join_first(listed)}), but the model has {outputs} outputs"
        )
    return tuple((*m[2].split(", "), m[1]) if (m := _WNID_FIRST.fullmatch(name)) else (name,) for name in listed)


def _read_json_names(path: Path) -> list[str]:
    """A list, `{"0": name}`, `{"0": [wnid, name]}` or `{name: 0}`."""
    try:
        listed = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise WhyoodError(f"{path} is not JSON: {first_line(error)}") from error
    if isinstance(listed, dict):
        pairs = [(str(v), k) if isinstance(v, int) else (k, v) for k, v in listed.items()]
        return _sort_by_number([(n, " ".join(map(str, v)) if isinstance(v, list) else str(v)) for n, v in pairs], path)
    if not isinstance(listed, list):
        raise WhyoodError(f"{path} must hold a list of class names")
    return [str(name) for name in listed]


def _read_text_names(path: Path, outputs: int) -> list[str]:
    lines = [line for _, line in read_lines(path)]
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    is_numbered = _is_numbered(lines, path)
    first = normalise_heading(lines[0].strip(',;"')) if lines else ""
    headed = first in (_NAME_COLUMNS if is_sheet else ("name", "classname", "classes", "labels"))
    if not is_sheet and len(lines) == outputs and not (headed or is_numbered):
        return lines
    rows = read_rows(path)
    if len(rows) == 1:
        return rows[0][1]
    records = None
    if headed or len(rows) != outputs:
        start = 0 if any(len(cells) > 1 for _, cells in rows) else find_list_heading(rows, _NAME_COLUMNS)
        records = None if start is None else read_records(rows[start:], _NAME_COLUMNS, path)
    if records:
        column = next(name for name in _NAME_COLUMNS if name in records[0][1])
        names = [record[column] for _, record in records]
        number = next((name for name in _NUMBER_COLUMNS if name in records[0][1]), None)
        return _sort_by_number([(record[number], record[column]) for _, record in records], path) if number else names
    if is_numbered:
        return _sort_by_number([(m[1], m[3].strip('"')) for m in map(_NUMBERED.fullmatch, lines) if m], path)
    if any(len(cells) > 1 for _, cells in rows) and len(rows) == outputs:
        raise WhyoodError(f"{path} has several columns: head the one that holds the classes `name`")
    return [cells[0] for _, cells in rows]


def _is_numbered(lines: list[str], path: Path) -> bool:
    """Tell whether the numbers in lines such as `0 cat` count the classes, and are not part of names: `2 stars`."""
    found = [match for match in map(_NUMBERED.fullmatch, lines) if match]
    numbers = [int(match[1]) for match in found]
    if not numbers or min(numbers) > 1 or sorted(numbers) != list(range(min(numbers), min(numbers) + len(lines))):
        return False
    if all(match[2] == ":" and match[3].isdecimal() for match in found):  # ratios, such as 1:1 and 2:3
        return False
    if any(match[2].strip(" ") for match in found):
        return True
    # Without their numbers nearly all must still differ. Not all: ImageNet has two classes named crane.
    if len({match[3].casefold().removesuffix("s") for match in found}) < 0.9 * len(lines):
        return False
    if min(numbers) == 1 and numbers != sorted(numbers):
        raise WhyoodError(
            f"{path}: the number in {lines[0]!r} may be the class's position or part of its name: put a comma after "
            "a position, or a line `name` above names"
        )
    return True


def _sort_by_number(pairs: list[tuple[str, str]], path: Path) -> list[str]:
    if odd := [number for number, _ in pairs if not number.removesuffix(".0").isdecimal()]:
        raise WhyoodError(f"{path}: {odd[0]!r} is not a class's number")
    numbered = {int(number.removesuffix(".0")): name for number, name in pairs}
    if len(numbered) != len(pairs) or (numbered and max(numbered) - min(numbered) + 1 != len(pairs)):
        raise WhyoodError(f"{path}: the classes' numbers must run up one by one, each used once")
    return [name for _, name in sorted(numbered.items())]


def match_labels(labels: Sequence[str], names: Names) -> dict[str, int]:
    """The output that each label means, whatever its case and spacing. Unknown and ambiguous labels are left out."""
    found: dict[str, int] = {}
    # An exact name wins over a loose one, and an output's first name over another's synonym.
    for form, first_only in ((str, True), (_normalise_name, True), (_normalise_name, False)):
        meanings: dict[str, set[int]] = {}
        for output, known in enumerate(names):
            for name in known[:1] if first_only else (*known, ", ".join(known)):
                meanings.setdefault(form(name), set()).add(output)
        for label in labels:
            if label not in found and len(outputs := meanings.get(form(label), set())) == 1:
                found[label] = min(outputs)
    return found


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()

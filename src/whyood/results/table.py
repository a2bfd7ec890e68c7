"""The columns of the score table, and reading a saved one back."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from whyood.errors import UsageError, WhyoodError, first_line, join_first
from whyood.io.atomic import StrPath, expand_home
from whyood.io.read_tables import normalise_heading, read_lines, read_records, read_rows
from whyood.io.write_tables import unescape_formula

VERDICT_COLUMNS = {
    "path": pa.string(),
    "score": pa.float64(),
    "p_value": pa.float64(),
    "is_ood": pa.bool_(),
    "predicted_class": pa.string(),
    "reason": pa.string(),
}
"""What a row and an `Explanation` both have."""
COLUMNS = VERDICT_COLUMNS | {"error": pa.string()}
_SCORE_PREFIX = "score_"
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}

_BOX = pa.struct(dict.fromkeys(("x", "y", "width", "height", "area"), pa.int64()) | {"strength": pa.float64()})
OUTLINE = pa.struct({"boxes": pa.list_(_BOX), "bounds": pa.list_(pa.int64()), "mask": pa.binary()})
"""An image's regions. `mask` is a small PNG of the pixels within `bounds`: left, top, right and bottom."""

DETAILS = pa.schema(
    {
        "label": pa.string(),
        "group": pa.string(),
        "file": pa.binary(),
        "checksum": pa.int64(),
        "known": pa.bool_(),
        "confidence": pa.float64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "outline": OUTLINE,
        "correct": pa.bool_(),
        "burst": pa.int64(),
        "sampled": pa.bool_(),
    }
)
"""What is kept beside each row of the score table.

`known` says that the image is also in the normal set. `confidence` is the predicted class's probability, and
`correct` whether that class is the label. Related images share a `burst`, which is known only for the most unusual
images and a sample of all. `sampled` marks the one image of a burst that counts in the test for drift.
"""


def make_schema(detectors: Iterable[str]) -> pa.Schema:
    """Make the schema of the score table of a monitor with these detectors."""
    return pa.schema(COLUMNS | {f"{_SCORE_PREFIX}{name}": pa.float64() for name in detectors})


def list_detectors(columns: Iterable[str]) -> list[str]:
    """List the detectors that have one of these columns."""
    return [name.removeprefix(_SCORE_PREFIX) for name in columns if name.startswith(_SCORE_PREFIX)]


def pick_detector_scores(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row's `score_<detector>` columns, by detector."""
    return {name: row[f"{_SCORE_PREFIX}{name}"] for name in list_detectors(row)}


def read_score_table(path: StrPath) -> pa.Table:
    """Read a score table that was saved as .csv, .parquet or .jsonl. Other columns are left out."""
    reader = _READERS.get(Path(path).suffix.lower() or ".csv")
    if reader is None:
        raise UsageError(f"can't read results from {path}: its name must end in .whyood, {', '.join(_READERS)}")
    try:
        return reader(path)
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise WhyoodError(f"can't read {path} as a score table: {first_line(error)}") from error


def _read_parquet(path: StrPath) -> pa.Table:
    import pyarrow.parquet as pq

    with expand_home(path).open("rb") as stream:
        table = pq.read_table(stream)
    _require_columns(path, table.column_names)
    schema = make_schema(list_detectors(table.column_names))
    return table.select(schema.names).cast(schema)


def _read_json_lines(path: StrPath) -> pa.Table:
    rows = [json.loads(line) for _, line in read_lines(path)]
    for row in rows:
        _require_columns(path, row if isinstance(row, dict) else ())
    return pa.Table.from_pylist(rows, make_schema(list_detectors(rows[0] if rows else ())))


def _read_csv(path: StrPath) -> pa.Table:
    rows, wanted = read_rows(path), {normalise_heading(name) for name in COLUMNS}
    header = max(
        (cells for _, cells in rows[:20]), key=lambda c: len(wanted & set(map(normalise_heading, c))), default=[]
    )
    present = set(map(normalise_heading, header))
    _require_columns(path, [name for name in COLUMNS if normalise_heading(name) in present])
    prefix = len(_SCORE_PREFIX)
    if "path" not in header:  # the headings' case was changed
        header = [cell.lower() for cell in header]
    schema = make_schema(
        cell[prefix:] for cell in header if normalise_heading(cell[:prefix]) == "score" and cell[prefix:]
    )
    records = read_records(rows, COLUMNS, path) or []
    has_verdicts = any(record[normalise_heading("is_ood")] for _, record in records)
    for line, record in records:
        if not (record[normalise_heading("is_ood")] or record["error"] or (record["score"] and not has_verdicts)):
            raise WhyoodError(f"{path}, line {line}: a row needs is_ood or an error, and this one has neither")
    columns = {}
    for column in schema:
        heading = normalise_heading(column.name)
        columns[column.name] = [
            _parse_cell(record[heading], column, f"{path}, line {line}") for line, record in records
        ]
    return pa.table(columns, schema=schema)


def _parse_cell(cell: str, column: pa.Field, where: str) -> str | float | bool | None:
    """Read one cell, as we write it or as a spreadsheet saves it again."""
    try:
        if not cell:
            return None
        if column.type == pa.float64():
            return float(cell.replace(",", ".").replace("−", "-"))
        return _BOOLEANS[cell.lower()] if column.type == pa.bool_() else unescape_formula(cell)
    except (KeyError, ValueError) as error:
        kind = "True or False" if column.type == pa.bool_() else "a number"
        raise WhyoodError(f"{where}: {column.name} must be {kind}, not {cell!r:.60}") from error


def _require_columns(path: StrPath, names: Iterable[str]) -> None:
    present = set(names)
    if absent := [name for name in COLUMNS if name not in present]:
        raise WhyoodError(f"{path} is not a score table: it has no column {join_first(absent, 7)}")


_READERS: dict[str, Callable[[StrPath], pa.Table]] = {
    ".csv": _read_csv,
    ".parquet": _read_parquet,
    ".jsonl": _read_json_lines,
}

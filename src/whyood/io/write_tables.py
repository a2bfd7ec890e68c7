"""Writing tables as CSV, Parquet or JSON lines, a batch at a time. A file appears only once it is whole."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from whyood.errors import UsageError
from whyood.io.atomic import StrPath, atomic_write

# What a spreadsheet would run. A whole number, such as the class -1, is no formula.
_FORMULA = re.compile(r" *[\t\r\n]|\s*(?!-\d+\Z)[=+@＝＋－＠-]")
# Spreadsheets in some languages split at semicolons.
_SEPARATOR = re.compile(r'[,;"\t\r\n]')

_ROWS_AT_ONCE = 10_000

Write = Callable[[pa.Table], None]
"""Appends rows to a table that is being written."""


@contextmanager
def _write_csv(stream: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        for batch in table.to_batches(_ROWS_AT_ONCE):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            stream.write(b"".join(map(_format_line, rows)))

    stream.write(_format_line(schema.names))
    yield write


@contextmanager
def _write_parquet(stream: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(stream, schema) as writer:
        yield writer.write_table


@contextmanager
def _write_json_lines(stream: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        for batch in table.to_batches(_ROWS_AT_ONCE):
            for row in batch.to_pylist():
                finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
                stream.write(f"{json.dumps(finite)}\n".encode())

    yield write


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema], AbstractContextManager[Write]]] = {
    ".csv": _write_csv,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
"""For each suffix, what writes that format to an open file."""


def get_table_format(path: StrPath | None) -> str:
    """The suffix that decides the format. Standard output, and a name without a suffix, get CSV."""
    suffix = Path(path or "").suffix.lower() or ".csv"
    if suffix not in WRITERS:
        raise UsageError(f"can't write a table as {path}: end its name in {', '.join(WRITERS)}")
    return suffix


def write_table(table: pa.Table, path: StrPath | None) -> None:
    """Write a whole table to `path`, or with None to standard output."""
    with open_table_writer(path, table.schema) as write:
        write(table)


@contextmanager
def open_table_writer(path: StrPath | None, schema: pa.Schema) -> Iterator[Write]:
    """Yield a function that appends rows to `path`; or with None to standard output, which gets them at the end."""
    if path is None:
        tables: list[pa.Table] = []
        yield tables.append
        _print_tables(tables, schema)
        return
    writer = WRITERS[get_table_format(path)]
    with atomic_write(path) as stream, writer(stream, schema) as write:
        yield write


def unescape_formula(cell: str) -> str:
    """Take off the apostrophe that a CSV file has before text that a spreadsheet would run."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _print_tables(tables: list[pa.Table], schema: pa.Schema) -> None:
    with _write_csv(sys.stdout.buffer, schema) as write:
        for table in tables:
            write(table)
    sys.stdout.buffer.flush()


def _format_line(values: Iterable[Any]) -> bytes:
    return ((",".join(map(_format_cell, values)) or '""') + "\n").encode()


def _format_cell(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = f"'{value}" if _FORMULA.match(str(value)) else str(value)
    return '"' + text.replace('"', '""') + '"' if _SEPARATOR.search(text) else text

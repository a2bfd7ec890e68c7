"""Writing tables as CSV, Parquet or JSON lines, a batch at a time. A file appears only once it is whole."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from whyood.errors import UsageError
from whyood.files import StrPath, atomic_write

SUFFIXES = (".csv", ".parquet", ".jsonl")
# A spreadsheet would run a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Write = Callable[[pa.Table], None]


def table_format(path: StrPath | None) -> str:
    """The suffix that decides the format. Standard output, and a name without a suffix, get CSV."""
    suffix = Path(path or "").suffix.lower() or ".csv"
    if suffix not in SUFFIXES:
        raise UsageError(f"can't write a table as {path}: end its name in {', '.join(SUFFIXES)}")
    return suffix


def write_table(table: pa.Table, path: StrPath | None) -> None:
    with table_writer(path, table.schema) as write:
        write(table)


@contextmanager
def table_writer(path: StrPath | None, schema: pa.Schema) -> Iterator[Write]:
    """Yield a function that appends rows to `path`, or with None to standard output."""
    if path is None:
        yield _csv(sys.stdout.buffer, schema)
        return
    suffix = table_format(path)
    with atomic_write(path) as stream:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            with pq.ParquetWriter(stream, schema) as writer:
                yield writer.write_table
        else:
            yield _csv(stream, schema) if suffix == ".csv" else _json_lines(stream)


def _csv(stream: BinaryIO, schema: pa.Schema) -> Write:
    header = [schema.names]

    def write(table: pa.Table) -> None:
        for batch in table.to_batches(10_000) or [table]:
            text = io.StringIO()
            rows = [*header, *zip(*(column.to_pylist() for column in batch.columns), strict=True)]
            csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
            header.clear()
            stream.write(text.getvalue().encode())
        stream.flush()

    return write


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def _json_lines(stream: BinaryIO) -> Write:
    def write(table: pa.Table) -> None:
        for batch in table.to_batches(10_000):
            stream.writelines(f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in batch.to_pylist())

    return write

"""Writing tables as CSV, Parquet or JSON lines, a batch at a time. A file appears only once it is whole."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from whyood.errors import UsageError, WhyoodError
from whyood.io.atomic import StrPath, atomic_write

SUFFIXES = (".csv", ".parquet", ".jsonl")
# What a spreadsheet would run. A whole number, such as the class -1, is no formula.
_FORMULA = re.compile(r" *[\t\r\n]|\s*(?!-\d+\Z)[=+@＝＋－＠-]")
# Spreadsheets in some languages split at semicolons.
_SEPARATOR = re.compile(r'[,;"\t\r\n]')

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
    """Yield a function that appends rows to `path`; or with None to standard output, which gets them at the end."""
    if path is None:
        tables: list[pa.Table] = []
        yield tables.append
        _print(tables or [schema.empty_table()], schema)
        return
    suffix = table_format(path)
    with atomic_write(path) as stream:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            with pq.ParquetWriter(stream, schema) as writer:
                yield writer.write_table
        else:
            yield _csv(stream, schema) if suffix == ".csv" else _json_lines(stream)


def _print(tables: list[pa.Table], schema: pa.Schema) -> None:
    try:
        write = _csv(sys.stdout.buffer, schema)
        for table in tables:
            write(table)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # as under `head`; the command line ends quietly
        raise
    except OSError as error:
        raise WhyoodError(f"can't write the table: {error.strerror}") from error


def _csv(stream: BinaryIO, schema: pa.Schema) -> Write:
    stream.write(_line(schema.names))

    def write(table: pa.Table) -> None:
        for batch in table.to_batches(10_000):
            stream.write(b"".join(map(_line, zip(*(column.to_pylist() for column in batch.columns), strict=True))))

    return write


def _line(values: Iterable[Any]) -> bytes:
    return ((",".join(map(_cell, values)) or '""') + "\n").encode()


def _cell(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = f"'{value}" if _FORMULA.match(str(value)) else str(value)
    return '"' + text.replace('"', '""') + '"' if _SEPARATOR.search(text) else text


def _json_lines(stream: BinaryIO) -> Write:
    def write(table: pa.Table) -> None:
        for batch in table.to_batches(10_000):
            for row in batch.to_pylist():
                finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
                stream.write(f"{json.dumps(finite)}\n".encode())

    return write

"""The table of a source's inputs: their names and errors, without their data."""

import os
from pathlib import Path

import pyarrow as pa

from whyood.extraction.record import Record

INPUTS = pa.schema(
    {
        "path": pa.string(),
        "label": pa.string(),
        "group": pa.string(),
        "file": pa.binary(),
        "checksum": pa.int64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "error": pa.string(),
    }
)
"""`file` is the exact name of an input that is a local file of its own, and `checksum` is of its content."""

_MOST_SMALL_PARTS = 64


def tabulate_inputs(records: list[Record]) -> pa.Table:
    """Make a row of `INPUTS` for each record."""
    samples = [record.sample for record in records]
    sizes = [(None, None) if record.size is None else record.size.tolist() for record in records]
    columns = {
        "path": [sample.path for sample in samples],
        "label": [sample.label for sample in samples],
        "group": [sample.group for sample in samples],
        "file": [os.fsencode(sample.data) if isinstance(sample.data, Path) else None for sample in samples],
        "checksum": [record.checksum for record in records],
        "width": [width for width, _ in sizes],
        "height": [height for _, height in sizes],
        "error": [record.error for record in records],
    }
    return pa.table(columns, schema=INPUTS)


def list_failures(table: pa.Table) -> list[tuple[str, str]]:
    """List the path and error of each row that has an error."""
    failed = table.filter(table["error"].is_valid())
    return list(zip(failed["path"].to_pylist(), failed["error"].to_pylist(), strict=True))


class GrowingTable:
    """A table that grows a batch at a time. Small parts are merged, since each takes kilobytes besides its rows."""

    def __init__(self, schema: pa.Schema) -> None:
        self._merged: list[pa.Table] = []
        self._small = [schema.empty_table()]

    def append(self, rows: pa.Table) -> None:
        """Add rows at the end."""
        if len(self._small) == _MOST_SMALL_PARTS:
            self._merged.append(pa.concat_tables(self._small).combine_chunks())
            self._small = []
        self._small.append(rows)

    def finish(self) -> pa.Table:
        """Return all the rows."""
        return pa.concat_tables([*self._merged, *self._small])

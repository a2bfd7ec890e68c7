"""Images in Parquet or Arrow files, in the Hugging Face convention: a struct of `bytes` and `path`, and a `label`."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from whyood.errors import WhyoodError, join_first
from whyood.images.locations import MAX_FILE_BYTES, Location, read_errors
from whyood.images.readers.columns import IMAGES, PATHS, Columns, find_column
from whyood.images.sample import Sample, Source, read_until_damaged

SUFFIXES = (".parquet", ".arrow")
_BATCH_BYTES = 64_000_000


def open_parquet(file: Location, groups: str | None = None) -> Source:
    """Stream the rows of `file`. `groups` names a column."""
    with read_errors(file):
        schema, total = _read_schema(file)
        paths = [f.name for f in schema if pa.types.is_string(f.type) or pa.types.is_large_string(f.type)]
        image = _find_image_column(schema) or find_column(paths, PATHS + IMAGES)
        if image is None:
            raise WhyoodError(
                f"{file} needs one column 'image' of encoded images; it has {join_first(schema.names, 8)}"
            )
        columns = Columns.of(schema.names, file, groups, image)
        classes = read_class_names(schema, columns.label)

    def samples() -> Iterator[Sample]:
        with file.open("rb") as stream:
            rows = (row for batch in _read_batches(file, stream, columns.names) for row in batch.to_pylist())
            for number, row in enumerate(rows):
                yield columns.sample(row, f"{file}[{number}]", file.parent, classes)

    return Source(str(file), lambda: read_until_damaged(samples(), file), total)


def holds_images(file: Location) -> bool:
    """Whether a file is a shard of images, and not some other table."""
    with read_errors(file):
        return _find_image_column(_read_schema(file)[0]) is not None


def _read_schema(file: Location) -> tuple[pa.Schema, int | None]:
    with file.open("rb") as stream:
        if file.suffix.lower() == ".arrow":
            return pa.ipc.open_stream(stream).schema, None
        table = pq.ParquetFile(stream)
        return table.schema_arrow, table.metadata.num_rows


def _read_batches(file: Location, stream: BinaryIO, columns: list[str]) -> Iterator[pa.RecordBatch]:
    if file.suffix.lower() == ".arrow":
        return (batch.select(columns) for batch in pa.ipc.open_stream(stream))
    table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    parts = map(table.metadata.row_group, range(table.num_row_groups))
    row_bytes = max((part.total_byte_size // (part.num_rows or 1) for part in parts), default=0)
    if row_bytes > MAX_FILE_BYTES:
        raise ValueError(f"its rows are over the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB")
    return table.iter_batches(
        batch_size=max(1, min(32, _BATCH_BYTES // (row_bytes or 1))), columns=columns, use_threads=False
    )


def _find_image_column(schema: pa.Schema) -> str | None:
    structs = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    binary = [f.name for f in schema if pa.types.is_binary(f.type) or pa.types.is_large_binary(f.type)]
    return find_column(structs + binary, IMAGES) or (structs[0] if len(structs) == 1 else None)


def read_class_names(schema: pa.Schema, label: str | None) -> list[str]:
    """Read the labels' names from the schema, where the datasets library keeps them."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = described.get("info", {}).get("features", {}).get(label)
    return feature.get("names", []) if isinstance(feature, dict) else []

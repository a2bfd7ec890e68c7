"""Images in Parquet, in the Hugging Face convention: a struct of `bytes` and `path`, and a `label`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from whyood.errors import WhyoodError, first_line, some
from whyood.images.sample import Sample, Source


def open_parquet(path: Path, groups: str | None = None) -> Source:
    """Stream the rows of `path`. `groups` names a column."""
    try:
        schema, total = pq.read_schema(path), pq.read_metadata(path).num_rows
    except (pa.ArrowException, OSError) as error:
        raise WhyoodError(f"can't read {path} as Parquet: {first_line(error)}") from error
    image = _image_column(schema, path)
    label = next((name for name in schema.names if name.lower() in ("label", "labels", "fine_label")), None)
    if groups and groups not in schema.names:
        raise WhyoodError(f"{path} has no column {groups!r}; it has {some(schema.names, 8)}")
    names = _class_names(schema, label)

    def samples() -> Iterator[Sample]:
        for number, row in enumerate(_rows(path, [name for name in {image, label, groups} if name])):
            cell = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
            data, name = cell.get("bytes"), cell.get("path")
            value, group = row.get(label), row.get(groups)
            yield Sample(
                name or f"{path}[{number}]",
                path.parent / name if data is None and name else data,
                None if value is None or (names and value == -1) else str(names.get(value, value)),
                None if group is None else str(group),
            )

    return Source(str(path), samples, total)


def _rows(path: Path, columns: list[str]) -> Iterator[dict[str | None, Any]]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
            for batch in table.iter_batches(batch_size=32, columns=columns):
                yield from batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise WhyoodError(f"{path} is damaged: {first_line(error)}") from error


def _image_column(schema: pa.Schema, path: Path) -> str:
    structs = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    binary = [f.name for f in schema if pa.types.is_binary(f.type) or pa.types.is_large_binary(f.type)]
    named = [name for name in structs + binary if name.lower() in ("image", "img")]
    candidates = named or structs
    if len(candidates) != 1:
        raise WhyoodError(f"{path} needs one column 'image' of encoded images; it has {some(schema.names, 8)}")
    return candidates[0]


def _class_names(schema: pa.Schema, label: str | None) -> dict[Any, str]:
    """The datasets library stores labels as numbers, and their names in the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = described.get("info", {}).get("features", {}).get(label, {})
    return dict(enumerate(feature.get("names", [])))

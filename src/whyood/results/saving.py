"""Results as one file that holds their summary and explanations too, without pickle."""

from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

import pyarrow as pa

from whyood.archive import read_archive, write_archive
from whyood.errors import WhyoodError
from whyood.io.atomic import StrPath
from whyood.results.explanation import Finding

SUFFIX = ".whyood"
# Only the classes of these modules are ever built from a file.
_MODULES = (
    "whyood.results.explanation",
    "whyood.results.run_info",
    "whyood.detectors.patch.region",
    "whyood.detectors.code.evidence",
    "whyood.detectors.vcn.evidence",
)


def write_parts(path: StrPath, parts: dict[str, Any]) -> None:
    """Write the fields of a `Results`. The evidence of a user's own detector is kept as its text."""
    write_archive(path, "results", _pack(parts))


def read_parts(path: StrPath) -> dict[str, Any]:
    """Read what `write_parts` wrote."""
    return _unpack(read_archive(path, "results"), path)


@cache
def _list_classes() -> dict[str, type]:
    """List the dataclasses that the modules define or import, by name."""
    found = (value for module in _MODULES for value in vars(import_module(module)).values())
    return {kind.__name__: kind for kind in found if isinstance(kind, type) and is_dataclass(kind)}


def _pack(value: Any) -> Any:
    """Turn dataclasses, tables and dicts into dicts of one key, which names the type."""
    if isinstance(value, Finding) and type(value.evidence) not in _list_classes().values():
        return {"Finding": {**vars(value), "evidence": str(value.evidence)}}
    if is_dataclass(value):
        return {type(value).__name__: {item.name: _pack(getattr(value, item.name)) for item in fields(value)}}
    if isinstance(value, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value)
        return {"table": sink.getvalue().to_pybytes()}
    if isinstance(value, dict):
        return {"items": [[key, _pack(item)] for key, item in value.items()]}
    return type(value)(map(_pack, value)) if isinstance(value, list | tuple) else value


def _unpack(node: Any, path: StrPath) -> Any:
    match node:
        case list() | tuple():
            return type(node)(_unpack(item, path) for item in node)
        case {"table": bytes(content)}:
            table = pa.ipc.open_stream(content).read_all()
            table.validate(full=True)
            return table
        case {"items": list(items)}:
            return {key: _unpack(item, path) for key, item in items}
        case dict():
            name = next(iter(node), "")
            if name not in _list_classes():
                raise WhyoodError(f"{path} holds a {name!r:.60}, which this whyood doesn't know: upgrade whyood")
            return _list_classes()[name](**{key: _unpack(item, path) for key, item in node[name].items()})
    return node

"""Refusing, before any work, an output that would replace an input, or a file of another kind."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyood.errors import UsageError, WhyoodError
from whyood.io.atomic import expand_home

_START_BYTES = 1 << 16


@dataclass(frozen=True)
class Kind:
    """A kind of file that whyood writes. `recognise` tells from a file's path and its first bytes whether it is one."""

    name: str
    recognise: Callable[[Path, bytes], object]


def match_start(name: str, pattern: bytes) -> Kind:
    """Make a kind whose files match a regular expression from their first byte."""
    return Kind(name, lambda _, start: re.match(pattern, start, re.DOTALL))


def _is_score_table(file: Path, start: bytes) -> bool:
    """Tell whether a file has the columns of a score table, and none that the user has added."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from whyood.results.table import list_detectors, make_schema

    line = start.partition(b"\n")[0].decode(errors="replace")
    try:
        if start.startswith(b"PAR1"):
            names = pq.read_schema(file).names
        else:
            names = list(json.loads(line)) if line.startswith("{") else next(csv.reader([line]))
    except pa.ArrowException, ValueError, csv.Error:
        return False
    return names == make_schema(list_detectors(names)).names


_TITLE = rb"<!doctype html>.*?<title>(%s) \xc2\xb7 whyood</title>"
_HEADLINE = rb"(?:[\d,]+ of [\d,]+ images? flagged|[\d,]+ images? ranked)"
MONITOR = match_start("a monitor", rb'.{8}\{"__metadata__":\{[^}]*"format":"whyood-monitor"')
EXPORTED_MONITOR = match_start("an exported monitor", rb"\x08.\x12\x06whyood")
SCORE_TABLE = Kind("a table of scores", _is_score_table)
BOXES = match_start("a file of boxes", rb'\{"info": \{"description": "Unusual regions, found by whyood"\}')
REPORT = match_start("a report", _TITLE % (_HEADLINE + rb"[^<]*"))
EVALUATION_REPORT = match_start("the report of an evaluation", _TITLE % rb"Evaluation|Perturbations")
_EXPLANATION_PAGE = _TITLE % (rb"(?!%s|Evaluation |Perturbations )[^<]*" % _HEADLINE)
_EXPLANATION_PNG = rb"\x89PNG.{33}tEXtSoftware\x00whyood"
_EXPLANATION_JSON = rb'\{"path": ".*?", "score": [^,]*, "p_value": .*?"scores": \{|\{"facts": \{"Normal images"'
EXPLANATION = match_start("an explanation", b"|".join([_EXPLANATION_PAGE, _EXPLANATION_PNG, _EXPLANATION_JSON]))


def check_outputs(outputs: Mapping[Path | None, Kind], inputs: Iterable[Any]) -> None:
    """Refuse an output that can't be written, that is an input, or that exists and is not of its kind."""
    taken = resolve_inputs(inputs)
    for output, kind in outputs.items():
        if output is None:
            continue
        real = resolve_path(output)
        if real in taken:
            raise UsageError(f"{output} is already an input or output of this command: choose another name")
        if real.is_dir():
            raise UsageError(f"{output} is a folder: name a file")
        check_writable(output, real.parent)
        if real.is_file() and not _may_replace(real, kind):
            raise UsageError(f"{output} exists and is not {kind.name}: choose another name, or delete it")
        taken.add(real)


def resolve_path(name: str | Path) -> Path:
    """Return the path that a name leads to, past any ~ and links."""
    return Path(os.path.realpath(expand_home(name)))


def resolve_inputs(inputs: Iterable[Any]) -> set[Path]:
    """Return the local files and folders that some arguments name, also by a pattern, a range or a member."""
    return {resolve_path(path) for name in inputs for path in _expand_argument(name) if os.path.exists(path)}  # noqa: PTH110


def check_writable(output: Path, folder: Path) -> None:
    """Refuse an output that is read-only, or whose `folder` can't be written in."""
    file = expand_home(output)
    if file.exists() and not file.is_dir():
        if not os.access(file, os.W_OK):
            raise WhyoodError(f"can't write {output}: it is read-only")
        if not file.is_file():  # a device or a pipe
            return
    folder = next(filter(os.path.exists, (folder, *folder.parents)))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WhyoodError(f"can't write {output}: {folder} is not a folder that you may write in")


def _expand_argument(name: Any) -> Iterator[Path]:
    from whyood.images.locations import expand_pattern, is_url
    from whyood.images.readers.containers import split_container

    if isinstance(name, str | Path) and (not is_url(name) or str(name).lower().startswith("file:")):
        with suppress(WhyoodError):  # opening it says what is wrong
            inside = split_container(name)
            locations = [inside[0]] if inside else expand_pattern(name)
            yield from (location for location in locations if isinstance(location, Path))


def _may_replace(file: Path, kind: Kind) -> bool:
    try:
        with file.open("rb") as stream:
            start = stream.read(_START_BYTES)
    except OSError:
        return False
    return not start or bool(kind.recognise(file, start))

"""Measure every table that isn't yet in the work folder, and write docs/results.md once all are."""

import json
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from benchmarks.papers.measure import RUNS
from benchmarks.papers.sizes import SIZES
from whyood import progress
from whyood.io.atomic import atomic_write


def main(
    runs: Annotated[list[str] | None, Argument(help=f"Only some of {', '.join(RUNS)}.")] = None,
    size: Annotated[str, Option(help=", ".join(SIZES))] = "small",
    work: Annotated[Path, Option(help="Delete it to measure afresh.")] = Path("build/results"),
    output: Path = Path("docs/results.md"),
):
    if unknown := set(runs or ()) - set(RUNS) | {size} - set(SIZES):
        raise SystemExit(f"there is no run or size {unknown.pop()}")
    size, tables = SIZES[size], work / size

    for name in runs or RUNS:
        if not (tables / name / "notes.json").exists():
            started = time.monotonic()
            with progress.shown():
                outcome = RUNS[name](size, work / "steps")
            outcome.save(tables / name)
            with atomic_write(tables / name / "notes.json") as stream:
                stream.write(json.dumps(outcome.notes).encode())
            print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)
    if missing := [name for name in RUNS if not (tables / name / "notes.json").exists()]:
        print(f"The page still needs {', '.join(missing)}")
        return
    from benchmarks.papers.page import page

    with atomic_write(output) as stream:
        stream.write(page(size, tables).encode())


PARTS = [main]

"""Measure every table that isn't yet in the work folder, and write docs/results.md once all are."""

import argparse
import json
import time
from pathlib import Path

from benchmarks.papers.measure import RUNS
from benchmarks.papers.sizes import SIZES
from whyood import progress
from whyood.io.atomic import atomic_write


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"only some of {', '.join(RUNS)}")
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--work", type=Path, default=Path("build/results"), help="delete it to measure afresh")
    parser.add_argument("--page", type=Path, default=Path("docs/results.md"))
    arguments = parser.parse_args()
    if unknown := set(arguments.runs) - set(RUNS):
        parser.error(f"there is no run {unknown.pop()}")
    size, tables = SIZES[arguments.size], arguments.work / arguments.size

    for name in arguments.runs or RUNS:
        if not (tables / name / "notes.json").exists():
            started = time.monotonic()
            with progress.shown():
                outcome = RUNS[name](size, arguments.work / "steps")
            outcome.save(tables / name)
            with atomic_write(tables / name / "notes.json") as stream:
                stream.write(json.dumps(outcome.notes).encode())
            print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)
    if missing := [name for name in RUNS if not (tables / name / "notes.json").exists()]:
        print(f"The page still needs {', '.join(missing)}")
        return
    from benchmarks.papers.page import page

    with atomic_write(arguments.page) as stream:
        stream.write(page(size, tables).encode())


if __name__ == "__main__":
    main()

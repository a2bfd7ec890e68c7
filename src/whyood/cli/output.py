"""Where a command's results go, and how it ends."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from whyood.cli.messages import say
from whyood.errors import UsageError, WhyoodError, some

if TYPE_CHECKING:
    from whyood.monitor import Monitor, Results

SOME_UNREADABLE, TOO_MANY_FLAGGED = 3, 4


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """Refuse, before any work, an output that can't be written or that would replace an input."""
    taken = {Path(path).resolve() for path in inputs if isinstance(path, Path)}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise UsageError(f"{output} is already an input or output of this command: choose another name")
        if output.is_dir():
            raise UsageError(f"{output} is a folder: name a file")
        folder = next(parent for parent in output.resolve().parents if parent.exists())
        if not (output.is_char_device() or output.is_fifo() or (folder.is_dir() and os.access(folder, os.W_OK))):
            raise WhyoodError(f"can't write {output}: {folder} is not a folder that you may write in")
        taken.add(output.resolve())


def show_facts(monitor: "Monitor") -> None:
    say("\n".join(f"{name}: {fact}" for name, fact in monitor.facts_.items()))


@dataclass(frozen=True)
class Output:
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="The table: .csv, .parquet or .jsonl.")
    ] = None
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None
    false_discovery: Annotated[
        float | None,
        Option("--false-discovery", "--fdr", metavar="RATE", help="Limit the share of flagged images that are normal."),
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON, in place of the table.")] = False
    fail_above: Annotated[
        float | None, Option(min=0, max=1, metavar="RATE", help="Exit with 4 if a larger share is flagged.")
    ] = None
    copy_flagged: Annotated[Path | None, Option(metavar="FOLDER", help="Copy the flagged files there.")] = None

    def check(self, inputs: Iterable[Any]) -> None:
        from whyood.monitor.calibration import check_rate
        from whyood.tables import table_format

        table_format(self.output)
        check_outputs((self.output, self.report), inputs)
        if self.false_discovery is not None:
            check_rate(self.false_discovery, "the false discovery rate")

    def scored(self, monitor: "Monitor", images: Sequence[Path], groups: str | None) -> "Results":
        """Rows are written as they come, except to a terminal, where the progress bar is."""
        from whyood.monitor.collector import table_schema
        from whyood.tables import table_writer

        def score(write: Callable[[Any], None] | None = None) -> "Results":
            return monitor.score(images, groups=groups, false_discovery=self.false_discovery, write=write)

        if self.output is None and (self.as_json or sys.stdout.isatty()):
            return self.written(score())
        with table_writer(self.output, table_schema(monitor.columns_)) as write:
            return score(write)

    def written(self, results: "Results") -> "Results":
        from whyood.tables import write_table

        if self.output or not self.as_json:
            write_table(results.to_arrow(), self.output)
        return results

    def finish(self, results: "Results", unreadable_before: int = 0) -> None:
        summary = results.summary
        say(str(summary))
        if summary.failed:
            say(f"No verdict: {some(f'{path} ({error})' for path, error in results.failed)}", one_line=True)
        if self.as_json:
            print(json.dumps(summary.to_dict(), indent=2))
        if self.report:
            results.report(self.report)
            say(f"Report: {self.report}")
        if self.copy_flagged:
            say(f"Copied {len(results.copy_flagged(self.copy_flagged)):,} to {self.copy_flagged}")
        if self.fail_above is not None and summary.flagged > self.fail_above * summary.scored:
            raise Exit(TOO_MANY_FLAGGED)
        if summary.failed or unreadable_before:
            raise Exit(SOME_UNREADABLE)

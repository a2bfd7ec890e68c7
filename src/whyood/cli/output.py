"""Where a command's results go, and how it ends."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from whyood.cli.messages import escape_controls, print_message
from whyood.errors import UsageError, WhyoodError, join_first

if TYPE_CHECKING:
    from whyood.images import Source
    from whyood.monitor import Monitor
    from whyood.results.results import Results

SOME_UNREADABLE, TOO_MANY_FLAGGED = 3, 4
OutputOption = partial(Option, rich_help_panel="Results")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Any]) -> None:
    """Refuse, before any work, an output that can't be written or that would replace an input."""
    taken = _resolve_existing(inputs)
    for output in filter(None, outputs):
        real = Path(os.path.realpath(output))
        if real in taken:
            raise UsageError(f"{output} is already an input or output of this command: choose another name")
        if os.path.isdir(output):  # noqa: PTH112 (Path's raises on a long name)
            raise UsageError(f"{output} is a folder: name a file")
        if _is_shard(output):
            raise UsageError(f"{output} holds images, which would be lost: choose another name")
        _check_writable(output, real.parent)
        taken.add(real)


def _resolve_existing(inputs: Iterable[Any]) -> set[Path]:
    names = (os.path.expanduser(name) for name in inputs if isinstance(name, str | Path))  # noqa: PTH111
    return {Path(os.path.realpath(name)) for name in names if os.path.exists(name)}  # noqa: PTH110


def _is_shard(output: Path) -> bool:
    """Tell whether an output is a Parquet file of images, which a pattern or a folder may read without naming it."""
    if output.suffix.lower() != ".parquet":
        return False
    from whyood.images.readers.parquet import holds_images

    try:
        return output.is_file() and holds_images(output)
    except (WhyoodError, OSError):
        return False


def _check_writable(output: Path, folder: Path) -> None:
    if os.path.exists(output) and not output.is_dir():  # noqa: PTH110
        if not os.access(output, os.W_OK):
            raise WhyoodError(f"can't write {output}: it is read-only")
        if not output.is_file():  # a device or a pipe
            return
    folder = next(filter(os.path.exists, (folder, *folder.parents)))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WhyoodError(f"can't write {output}: {folder} is not a folder that you may write in")


def show_facts(monitor: "Monitor") -> None:
    """Print what a monitor was fitted on and with."""
    print_message("\n".join(f"{name}: {fact}" for name, fact in monitor.facts_.items()))


@dataclass(frozen=True)
class Output:
    """The options that say where verdicts go."""

    output: Annotated[
        Path | None, OutputOption("-o", "--output", metavar="FILE", help="The table: .csv, .parquet or .jsonl.")
    ] = None
    report: Annotated[Path | None, OutputOption(metavar="FILE", help="Write an HTML report.")] = None
    false_discovery: Annotated[
        float | None,
        OutputOption(
            "--false-discovery", "--fdr", metavar="RATE", help="Limit the share of flagged images that are normal."
        ),
    ] = None
    as_json: Annotated[bool, OutputOption("--json", help="Print the summary as JSON, in place of the table.")] = False
    fail_above: Annotated[
        float | None, OutputOption(metavar="RATE", help="Exit with 4 if a larger share is flagged.")
    ] = None
    copy_flagged: Annotated[Path | None, OutputOption(metavar="FOLDER", help="Copy the flagged images there.")] = None

    def check(self, inputs: Iterable[Any]) -> None:
        """Refuse, before any work, options that are wrong or that would replace one of `inputs`."""
        from whyood.io.write_tables import get_table_format
        from whyood.results.calibration import check_rate

        inputs = list(inputs)
        get_table_format(self.output)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"the report is a web page: end its name in .html, not as {self.report}")
        check_outputs((self.output, self.report), inputs)
        if self.copy_flagged:
            real = Path(os.path.realpath(self.copy_flagged))
            _check_writable(self.copy_flagged, real)
            if not _resolve_existing(inputs).isdisjoint((real, *real.parents)):
                raise UsageError(f"{self.copy_flagged} is within an input, so the copies would be read next time")
        if self.fail_above is not None and not 0 <= self.fail_above < 1:
            raise UsageError("--fail-above must be a fraction from 0 to below 1, such as 0.2")
        if self.false_discovery is not None:
            check_rate(self.false_discovery, "the false discovery rate")

    def count_explained(self) -> int:
        """Return how many flagged images to explain. Only a report shows explanations."""
        from whyood.results.results import MOST_EXPLAINED

        return MOST_EXPLAINED if self.report else 0

    def score_and_write(self, monitor: "Monitor", source: "Source") -> "Results":
        """Score, writing rows to the table's file as they come. The file takes its name once it has them all."""
        from whyood.io.write_tables import open_table_writer
        from whyood.results.table import make_schema

        def score(write: Callable[[Any], None] | None = None) -> "Results":
            return monitor.score(
                source, false_discovery=self.false_discovery, write=write, explain=self.count_explained()
            )

        if self.output is None:
            return self.write_table(score())
        with open_table_writer(self.output, make_schema(monitor.columns_)) as write:
            return score(write)

    def write_table(self, results: "Results") -> "Results":
        """Write the table to its file, or else to standard output."""
        from whyood.io.write_tables import write_table

        table = results.to_arrow()
        if self.output is None and sys.stdout.isatty():
            rows = [{k: escape_controls(v) if isinstance(v, str) else v for k, v in row.items()} for row in results]
            table = table.from_pylist(rows, table.schema)
        if self.output or not self.as_json:
            write_table(table, self.output)
        return results

    def finish(self, results: "Results", source: "Source", unreadable_before: int = 0) -> None:
        """Print the summary, write the report and the copies, and set the exit status."""
        summary = results.summary
        print_message(str(summary))
        if summary.failed:
            print_message(
                f"No verdict: {join_first(f'{path} ({error})' for path, error in results.failed)}", one_line=True
            )
        if self.as_json:
            print(json.dumps(summary.to_dict(), indent=2))
        if self.report:
            results.report(self.report)
            print_message(f"Report: {self.report}")
        if self.copy_flagged:
            print_message(f"Copied {len(results.copy_flagged(self.copy_flagged, source)):,} to {self.copy_flagged}")
        if self.fail_above is not None and summary.flagged / max(1, summary.scored) > self.fail_above:
            print_message(f"More than {100 * self.fail_above:g}% of the images are flagged.")
            raise Exit(TOO_MANY_FLAGGED)
        if summary.failed or unreadable_before:
            raise Exit(SOME_UNREADABLE)

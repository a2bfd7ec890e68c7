"""Where a command's results go, and how it ends."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from whyood.cli.messages import escape_controls, print_message, print_result, standard_output
from whyood.cli.overwriting import (
    BOXES,
    REPORT,
    SCORE_TABLE,
    check_outputs,
    check_writable,
    resolve_inputs,
    resolve_path,
)
from whyood.errors import UsageError, WhyoodError, join_first

if TYPE_CHECKING:
    from whyood.images import Source
    from whyood.monitor import Monitor
    from whyood.results.results import Results

SOME_UNREADABLE, TOO_MANY_FLAGGED = 3, 4
OutputOption = partial(Option, rich_help_panel="Results")


def show_facts(monitor: Monitor) -> None:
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

    boxes: Annotated[
        Path | None, OutputOption(metavar="FILE", help="Write the flagged images' unusual regions as COCO JSON.")
    ] = None
    masks: Annotated[Path | None, OutputOption(metavar="FOLDER", help="Write those regions as PNG masks.")] = None

    def check(self, inputs: Iterable[Any]) -> None:
        """Refuse, before any work, options that are wrong or that would replace one of `inputs`."""
        from whyood.io.write_tables import get_table_format
        from whyood.results.calibration import check_rate

        inputs = list(inputs)
        get_table_format(self.output)
        if self.report and self.report.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"the report is a web page: end its name in .html, not as {self.report}")
        check_outputs({self.output: SCORE_TABLE, self.report: REPORT}, inputs)
        if self.boxes and self.boxes.suffix.lower() != ".json":
            raise UsageError(f"the boxes are COCO JSON: end their name in .json, not as {self.boxes}")
        check_outputs({self.boxes: BOXES}, inputs)
        for folder, files in ((self.copy_flagged, "copies"), (self.masks, "masks")):
            if folder is None:
                continue
            real = resolve_path(folder)
            check_writable(folder, real)
            if not resolve_inputs(inputs).isdisjoint((real, *real.parents)):
                raise UsageError(f"{folder} is within an input, so the {files} would be read next time")
        if self.fail_above is not None and not 0 <= self.fail_above < 1:
            raise UsageError("--fail-above must be a fraction from 0 to below 1, such as 0.2")
        if self.false_discovery is not None:
            check_rate(self.false_discovery, "the false discovery rate")

    def count_explained(self) -> int:
        """Return how many flagged images to explain. Only a report shows explanations."""
        from whyood.results.results import MOST_EXPLAINED

        return MOST_EXPLAINED if self.report else 0

    def score_and_write(self, monitor: Monitor, source: Source) -> Results:
        """Score, writing rows to the table's file as they come. The file takes its name once it has them all."""
        from whyood.io.write_tables import open_table_writer
        from whyood.results.table import make_schema

        def score(write: Callable[[Any], None] | None = None) -> Results:
            return monitor.score(
                source, false_discovery=self.false_discovery, write=write, explain=self.count_explained()
            )

        if self.output is None:
            return score()
        with open_table_writer(self.output, make_schema(monitor.columns_)) as write:
            return score(write)

    def _print_table(self, results: Results) -> None:
        from whyood.io.write_tables import write_table

        table = results.to_arrow()
        if sys.stdout.isatty():
            rows = [{k: escape_controls(v) if isinstance(v, str) else v for k, v in row.items()} for row in results]
            table = table.from_pylist(rows, table.schema)
        with standard_output():
            write_table(table, None)

    def finish(self, results: Results, source: Source, unreadable_before: int = 0) -> None:
        """Print the table and the summary, write the other outputs, and set the exit status.

        A step that fails stops no other: the first error is raised at the end.
        """
        summary, errors, copies = results.summary, [], []

        @contextmanager
        def step() -> Iterator[None]:
            try:
                yield
            except WhyoodError as error:
                errors.append(error)

        with step():
            if self.as_json:
                print_result(json.dumps(summary.to_dict(), indent=2))
            elif self.output is None:
                self._print_table(results)
        print_message(str(summary))
        if summary.failed:
            print_message(
                f"No verdict: {join_first(f'{path} ({error})' for path, error in results.failed)}", one_line=True
            )
        if self.report:
            with step():
                results.report(self.report)
                print_message(f"Report: {self.report}")
        if self.boxes:
            with step():
                results.save_boxes(self.boxes)
                print_message(f"Boxes: {len(results.regions):,} in {self.boxes}")
        if self.masks:
            with step():
                print_message(f"Masks: {len(results.save_masks(self.masks)):,} in {self.masks}")
        if self.copy_flagged:
            with step():
                copies = results.copy_flagged(self.copy_flagged, source)
                print_message(f"Copied {len(copies):,} to {self.copy_flagged}")
        if errors:
            raise errors[0]
        if self.fail_above is not None and not summary.has_verdicts:
            raise WhyoodError(f"--fail-above needs verdicts. {summary.by_chance}")
        if self.fail_above is not None and summary.flagged / max(1, summary.scored) > self.fail_above:
            print_message(f"More than {100 * self.fail_above:g}% of the images are flagged.")
            raise Exit(TOO_MANY_FLAGGED)
        if summary.failed or unreadable_before or (self.copy_flagged and len(copies) < summary.flagged):
            raise Exit(SOME_UNREADABLE)

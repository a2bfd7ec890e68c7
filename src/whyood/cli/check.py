"""The `check` command."""

from typing import Annotated

from typer import Argument

from whyood.cli.options import Fitting, Models, Normal
from whyood.cli.output import Output
from whyood.errors import UsageError


def check(
    normal: Normal,
    new: Annotated[list[str] | None, Argument(metavar="[NEW]...", help="The images to judge.")] = None,
    *,
    output: Output,
    fitting: Fitting,
    models: Models,
) -> None:
    """Fit on NORMAL and score NEW; or with one set alone, find the odd images within it."""
    from whyood.images import open_source
    from whyood.io.write_tables import write_table

    output.check([normal, *(new or ()), *vars(fitting).values(), *vars(models).values()])
    if new:
        source = open_source(new, groups=fitting.groups)  # a mistyped name fails before the fit
        monitor = fitting.fit_monitor(models, normal)
        output.finish(output.score_and_write(monitor, source), source, len(monitor.failed_))
    elif fitting.calibration or fitting.catch or output.false_discovery:
        raise UsageError("--calibration, --catch and --false-discovery need known normal images: give NORMAL and NEW")
    else:
        source = open_source(normal, labels=fitting.labels, groups=fitting.groups)
        monitor = fitting.make_monitor(models)
        results = monitor.check(source, groups=fitting.groups, ood=fitting.ood, explain=output.count_explained())
        if output.output:
            write_table(results.to_arrow(), output.output)
        output.finish(results, source)

"""The `explain` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whyood.cli.messages import escape_controls, print_message, print_result
from whyood.cli.options import Models, MonitorFile, OwnDetectors
from whyood.cli.overwriting import (
    EXPLANATION,
    check_outputs,
)


def explain(
    monitor: MonitorFile,
    image: Annotated[str | None, Argument(metavar="[IMAGE]", help="One image file.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help=".html, .png or .json.")] = None,
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Show why an image gets its verdict; or with no image, what the monitor has learned."""
    from whyood.report.explanations import get_explanation_format

    if output:
        get_explanation_format(output)
        check_outputs({output: EXPLANATION}, [monitor, image, *vars(models).values()])
    explanation = models.load(monitor, detector).explain(image)
    if output:
        check_outputs({output: EXPLANATION}, [getattr(explanation, "path", None)])  # a folder or a list may lead there
        explanation.save(output)
    print_result(escape_controls(repr(explanation)))
    print_message(f"Wrote {output}" if output else "To see the pictures, add -o why.html or -o why.png.")

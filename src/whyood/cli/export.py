"""The `export` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from whyood.cli.messages import print_saved
from whyood.cli.options import Models, MonitorFile, OwnDetectors
from whyood.cli.overwriting import EXPORTED_MONITOR, check_outputs


def export(
    monitor: MonitorFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.onnx", help="The file to write.")],
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Write a monitor as one ONNX file, which scores an image without PyTorch."""
    check_outputs({output: EXPORTED_MONITOR}, [monitor, *vars(models).values()])
    replace(models, device="cpu").load(monitor, detector).export(output)
    print_saved(output)

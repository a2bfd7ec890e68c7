from pathlib import Path
from typing import Annotated

from typer import Argument

from whyood.cli.options import Groups, Models, MonitorFile, OwnDetectors
from whyood.cli.output import Output


def score(
    monitor: MonitorFile,
    images: Annotated[list[Path], Argument(metavar="IMAGES...", help="Image files, folders, or files of images.")],
    groups: Groups = None,
    detector: OwnDetectors = None,
    *,
    output: Output,
    models: Models,
) -> None:
    """Give each image a score, a p-value, a verdict and a reason."""
    output.check([monitor, *images, *vars(models).values()])
    output.finish(output.scored(models.load(monitor, detector), images, groups))

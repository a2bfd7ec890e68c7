"""The `score` command."""

from typing import Annotated

from typer import Argument

from whyood.cli.options import Groups, Models, MonitorFile, OwnDetectors
from whyood.cli.output import Output


def score(
    monitor: MonitorFile,
    images: Annotated[list[str], Argument(metavar="IMAGES...", help="Images, folders, lists, shards or URLs.")],
    groups: Groups = None,
    detector: OwnDetectors = None,
    *,
    output: Output,
    models: Models,
) -> None:
    """Give each image a score, a p-value, a verdict and a reason."""
    from whyood.images import open_source

    output.check([monitor, *images, *vars(models).values()])
    source = open_source(images, groups=groups)
    output.finish(output.score_and_write(models.load(monitor, detector), source), source)

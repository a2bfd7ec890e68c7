"""The `fit` and `recalibrate` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from whyood.cli.messages import print_saved
from whyood.cli.options import Fitting, Groups, Models, MonitorFile, Normal, OwnDetectors
from whyood.cli.output import SOME_UNREADABLE, show_facts
from whyood.cli.overwriting import MONITOR, check_outputs
from whyood.errors import UsageError

if TYPE_CHECKING:
    from whyood.monitor import Monitor


def fit(
    normal: Normal,
    output: Annotated[Path, Option("-o", "--output", metavar="MONITOR", help="The file to write.")],
    fitting: Fitting,
    models: Models,
) -> None:
    """Learn what is normal, set the threshold, and save a monitor."""
    check_outputs({output: MONITOR}, [normal, *vars(fitting).values(), *vars(models).values()])
    _save(fitting.fit_monitor(models, normal), output)


def recalibrate(
    monitor: MonitorFile,
    images: Annotated[str | None, Argument(metavar="[IMAGES]", help="Fresh normal images.")] = None,
    false_alarm: Annotated[float | None, Option(metavar="RATE", help="A new false-alarm rate.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write here, not to MONITOR.")] = None,
    groups: Groups = None,
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Set a monitor's threshold again, on fresh normal images or for a new rate."""
    if images is None and false_alarm is None:
        raise UsageError("give fresh normal images, a new --false-alarm, or both")
    check_outputs({output or monitor: MONITOR}, [images, *vars(models).values()])
    _save(models.load(monitor, detector).recalibrate(images, false_alarm=false_alarm, groups=groups), output or monitor)


def _save(monitor: "Monitor", path: Path) -> None:
    monitor.save(path)
    show_facts(monitor)
    print_saved(path)
    if monitor.failed_:
        raise Exit(SOME_UNREADABLE)

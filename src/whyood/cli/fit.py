"""The `fit`, `update` and `recalibrate` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from whyood.cli.messages import print_message, print_saved
from whyood.cli.options import Catch, Fitting, Groups, Models, MonitorFile, Normal, Ood, OwnDetectors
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


def update(
    monitor: MonitorFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The file to write, which may be MONITOR.")],
    normal: Annotated[str | None, Option(metavar="IMAGES", help="More normal images, such as false alarms.")] = None,
    ood: Ood = None,
    catch: Catch = None,
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Teach a monitor more normal images or confirmed unusual ones, without those that it was fitted on."""
    if normal is None and ood is None and catch is None:
        raise UsageError("give --normal images, --ood examples, or both")
    check_outputs({output: MONITOR}, [normal, ood, *vars(models).values()])
    _save(models.load(monitor, detector).update(normal, ood=ood, catch=catch), output)


def recalibrate(
    monitor: MonitorFile,
    images: Annotated[str | None, Argument(metavar="[IMAGES]", help="Fresh normal images.")] = None,
    false_alarm: Annotated[float | None, Option(metavar="RATE", help="A new false-alarm rate.")] = None,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write here, not to MONITOR.")] = None,
    groups: Groups = None,
    force: Annotated[bool, Option("--force", help="Go on even if the monitor flags most of the images.")] = False,
    detector: OwnDetectors = None,
    *,
    models: Models,
) -> None:
    """Set a monitor's threshold again, on fresh normal images or for a new rate."""
    if images is None and false_alarm is None:
        raise UsageError("give fresh normal images, a new --false-alarm, or both")
    check_outputs({output or monitor: MONITOR}, [images, *vars(models).values()])
    loaded = models.load(monitor, detector)
    _save(loaded.recalibrate(images, false_alarm=false_alarm, groups=groups, force=force), output or monitor)


def _save(monitor: Monitor, path: Path) -> None:
    monitor.save(path)
    show_facts(monitor)
    for name, change in monitor.changes_.items():
        print_message(f"{name}: {change}")
    print_saved(path)
    if monitor.failed_:
        raise Exit(SOME_UNREADABLE)

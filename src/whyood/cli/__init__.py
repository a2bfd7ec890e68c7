"""The command line. Commands import what is heavy when they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from whyood import progress
from whyood.cli import benchmark, cache, check, demo, evaluate, explain, export, fit, listing, perturb, score, serve
from whyood.cli.commands import add_command
from whyood.cli.messages import print_message, show_log
from whyood.cli.options import FIXED_BY_FIT, OBJECT_OPTIONS, RUNNING_OPTIONS
from whyood.errors import UsageError, WhyoodError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

add_command(app, demo.demo, "whyood demo -o whyood-demo", ignore=OBJECT_OPTIONS)
add_command(app, check.check, "whyood check photos/normal photos/new -o scores.csv --report report.html")
add_command(app, fit.fit, "whyood fit photos/normal -o rooms.whyood --false-alarm 0.01")
add_command(app, score.score, "whyood score rooms.whyood photos/new -o scores.csv", ignore=FIXED_BY_FIT)
add_command(app, explain.explain, "whyood explain rooms.whyood photos/new/17.jpg -o why.html", ignore=FIXED_BY_FIT)
add_command(app, fit.update, "whyood update tiles.whyood --ood missed -o tiles.whyood", ignore=FIXED_BY_FIT)
add_command(app, fit.recalibrate, "whyood recalibrate rooms.whyood photos/fresh", ignore=FIXED_BY_FIT)
add_command(
    app,
    export.export,
    "whyood export rooms.whyood -o rooms.onnx",
    omit=[*FIXED_BY_FIT, *RUNNING_OPTIONS, "ray", "detections"],
)
add_command(app, serve.serve, "whyood serve rooms.whyood --port 8000", ignore=(*FIXED_BY_FIT, "cache"))
add_command(app, evaluate.evaluate, "whyood evaluate --train train --id test --ood birds --detector all -o results")
add_command(app, perturb.perturb, "whyood perturb --train train --id test --detector code", omit=["detections"])
app.add_typer(benchmark.app, name="benchmark")
add_command(app, listing.list_methods, "whyood list detectors", name="list")
add_command(app, cache.cache, "whyood cache --clear")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"whyood {version('whyood')}")
        raise typer.Exit


@app.callback()
def _whyood(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Find the images that fall outside what your model or data knows, and see why."""
    context.with_resource(show_log())
    context.with_resource(progress.shown())


def main() -> None:
    """Run the command line.

    It exits with 0 if done, 1 if failed, 2 on wrong usage, 3 if some inputs couldn't be read, and 4 past
    --fail-above.
    """
    # Importing torch makes a million lasting objects. Searching them for garbage takes a third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that partial files are removed
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the command was started with it closed
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and formulas needn't fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="whyood")
    except WhyoodError as error:
        print_message(f"Error: {error}", one_line=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)

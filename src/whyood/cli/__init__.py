"""The command line. Commands import what is heavy when they run, so that `--help` is quick."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from whyood import progress
from whyood.cli import benchmark, cache, check, demo, evaluate, explain, fit, listing, perturb, score, serve
from whyood.cli.messages import say, show_log
from whyood.cli.options import expanded
from whyood.errors import UsageError, WhyoodError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

app.command()(expanded(demo.demo))
app.command()(expanded(check.check))
app.command()(expanded(fit.fit))
app.command()(expanded(score.score))
app.command()(expanded(explain.explain))
app.command()(expanded(fit.recalibrate))
app.command()(expanded(serve.serve))
app.command()(expanded(evaluate.evaluate))
app.command()(expanded(perturb.perturb))
app.add_typer(benchmark.app, name="benchmark")
app.command("list")(listing.listing)
app.command()(cache.cache)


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
    """Exit with 0 if done, 1 if failed, 2 on wrong usage, 3 if some inputs couldn't be read, 4 past --fail-above."""
    # Importing torch makes a million lasting objects. Searching them for garbage takes a third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that partial files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and formulas needn't fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="whyood")
    except WhyoodError as error:
        say(f"Error: {error}", one_line=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)

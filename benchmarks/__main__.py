"""Run a benchmark: python -m benchmarks NAME [PART] [OPTIONS]. Add --help after a name for its parts and options."""

import ast
import sys
from importlib import import_module
from pathlib import Path

import typer


def find_benchmarks():
    """Return the summary of each module that has `PARTS`, its functions to run. None is imported, as that is slow."""
    found = {}
    for file in sorted(Path(__file__).parent.glob("*/*.py")):
        if "\nPARTS = " in (source := file.read_text()):
            found[f"{file.parent.name}.{file.stem}"] = ast.get_docstring(ast.parse(source)).splitlines()[0]
    return found


def main(name=None, *arguments):
    benchmarks = find_benchmarks()
    if name not in benchmarks:
        print(__doc__, "", *(f"{key:<27}{summary}" for key, summary in benchmarks.items()), sep="\n")
        sys.exit(0 if name in (None, "--help") else f"There is no benchmark {name}.")
    module = import_module(f"benchmarks.{name}")
    app = typer.Typer(help=module.__doc__, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    for part in module.PARTS:
        app.command(help=module.__doc__ if len(module.PARTS) == 1 else None)(part)
    app(list(arguments), prog_name=f"python -m benchmarks {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Finding the user's own code from a `module:name` that the user typed. Saved files never get here."""

import runpy
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from whyood.errors import WhyoodError, first_line


def import_named(module: str, name: str) -> Any:
    """Return `name` from a module that is installed or in the working folder, or from a .py file."""
    folder = str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        found = runpy.run_path(module) if module.endswith(".py") else vars(import_module(module))
    except Exception as error:
        raise WhyoodError(f"can't import {module}: {type(error).__name__}: {first_line(error)}") from error
    if name not in found:
        raise WhyoodError(f"{module} has no {name!r}")
    return found[name]

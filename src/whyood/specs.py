"""Reading what users type to name things: `key=value` settings, keywords, and `module:name` for their own code."""

import inspect
import runpy
import sys
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any

from whyood.errors import UsageError, WhyoodError, first_line
from whyood.io.atomic import expand_home


def require_known(names: Iterable[str], known: Collection[str], owner: str, noun: str) -> None:
    """Raise UsageError for the first of `names` that is not `known`, suggesting the closest one that is."""
    for name in names:
        if name not in known:
            close = get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            raise UsageError(f"{owner} has no {noun} {name!r}; {hint}")


def suggest_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a public function answer a mistyped keyword with a UsageError that suggests the right one."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    known = [name for name in parameters if name not in ("self", "cls")]
    owner = function.__qualname__.removesuffix(".__init__")

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        require_known(kwargs, known, owner, "option")
        return function(*args, **kwargs)

    return call


def parse_settings(text: str, known: Collection[str], owner: str) -> dict[str, str]:
    """Split `key=value,key=value` into settings of `owner`, refusing unknown and repeated keys."""
    settings: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key.lower().replace("-", "_")
        if not equals:
            raise UsageError(f"{owner}: write settings as key=value, separated by commas, not {item!r}")
        require_known([key], known, owner, "setting")
        if key in settings:
            raise UsageError(f"{owner}: {key} is set twice")
        settings[key] = value
    return settings


@contextmanager
def import_user_code(module: str, name: str) -> Iterator[Any]:
    """Yield `name` from a .py file, or from a module that is installed or in the working folder.

    The module's neighbours can be imported until the block ends. Only what a user typed may be passed here, and
    never a name from a saved file.
    """
    if module.endswith(".py"):
        module = str(expand_home(module))
    folder = str(Path(module).resolve().parent if module.endswith(".py") else Path.cwd())
    added = folder not in sys.path
    if added:
        sys.path.append(folder)
    try:
        yield _import_name(module, name)
    finally:
        if added and folder in sys.path:
            sys.path.remove(folder)


def _import_name(module: str, name: str) -> Any:
    try:
        found = runpy.run_path(module) if module.endswith(".py") else vars(import_module(module))
    except Exception as error:
        raise WhyoodError(f"can't import {module}: {type(error).__name__}: {first_line(error)}") from error
    if name not in found:
        raise WhyoodError(f"{module} has no {name!r}")
    return found[name]

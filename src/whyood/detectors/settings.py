"""A detector's settings: its dataclass fields, read from text and checked against their annotations."""

import dataclasses
import math
import numbers
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from whyood.errors import UsageError
from whyood.specs import parse_settings

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting_names(kind: type) -> list[str]:
    return list(_annotations(kind))


@cache
def _annotations(kind: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(kind):
        return {}
    hints = get_type_hints(kind)
    return {item.name: hints[item.name] for item in dataclasses.fields(kind) if item.init}


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def parse(kind: type, text: str, owner: str) -> dict[str, Any]:
    """Read `k=10,metric=cosine`. A value that fits no type stays text, for `check_types` to refuse."""
    annotations = _annotations(kind)
    return {key: _read(value, annotations[key]) for key, value in parse_settings(text, annotations, owner).items()}


def _read(text: str, annotation: Any) -> Any:
    options = _options(annotation)
    if NoneType in options and text.lower() == "none":
        return None
    for option in options:
        try:
            if get_origin(option) is Literal:
                return {str(choice).lower(): choice for choice in get_args(option)}[text.lower()]
            if get_origin(option) is tuple:
                return tuple(_read(part, get_args(option)[0]) for part in text.split("/"))
            if option is bool:
                return _BOOLEANS[text.lower()]
            if option in (int, float):
                return option(text)
        except (KeyError, ValueError):
            continue
    return text


def check_types(detector: Any, owner: str) -> None:
    kind: type = type(detector)
    for key, annotation in _annotations(kind).items():
        value, options = getattr(detector, key), _options(annotation)
        if isinstance(value, list) and any(get_origin(option) is tuple for option in options):
            setattr(detector, key, value := tuple(value))
        if not any(_fits(value, option) for option in options):
            raise UsageError(f"{owner}: {key} must be {' or '.join(map(_describe, options))}, not {value!r}")


def _fits(value: Any, option: Any) -> bool:
    if get_origin(option) is Literal:
        return value in get_args(option)
    if option is int:
        return isinstance(value, numbers.Integral)
    if option is float:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    if get_origin(option) is tuple and get_args(option)[1:] == (...,):
        items = _options(get_args(option)[0])
        return isinstance(value, tuple) and all(any(_fits(part, item) for item in items) for part in value)
    kind = get_origin(option) or option
    return option is Any or not isinstance(kind, type) or isinstance(value, kind)


def _describe(option: Any) -> str:
    if get_origin(option) is Literal:
        return " or ".join(map(str, get_args(option)))
    words = {int: "a whole number", float: "a number", bool: "true or false", NoneType: "none", str: "text"}
    return words.get(option) or f"a {getattr(option, '__name__', option)}"


def format_value(value: Any) -> str:
    """A setting as one would type it."""
    if isinstance(value, tuple):
        return "/".join(map(format_value, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)

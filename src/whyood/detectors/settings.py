"""A detector's settings: the parameters of its constructor, read from text and checked against their annotations."""

import dataclasses
import math
import numbers
from functools import cache
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from whyood.errors import UsageError
from whyood.specs import parse_settings

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_UNANNOTATED = int | float | bool | str | None


def list_settings(kind: type) -> list[str]:
    """Return the names of a detector class's settings."""
    return list(_read_parameters(kind))


def read_defaults(kind: type) -> dict[str, Any]:
    """Return each setting's default, which is `Parameter.empty` where it has none."""
    return {name: parameter.default for name, parameter in _read_parameters(kind).items()}


def read_settings(detector: object) -> dict[str, Any]:
    """Return a detector's settings, each from the attribute of the same name."""
    kind = type(detector)
    for name in list_settings(kind):
        if not hasattr(detector, name):
            raise UsageError(f"{kind.__name__} must keep its setting {name} as self.{name}, to be copied and saved")
    return {name: getattr(detector, name) for name in list_settings(kind)}


@cache
def _read_parameters(kind: type) -> dict[str, Parameter]:
    """Return the named parameters of `__init__`, and those of its parents for as long as it passes keywords on."""
    found: dict[str, Parameter] = {}
    for constructor in _list_constructors(kind):
        _, *parameters = signature(constructor).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not Parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def _list_constructors(kind: type) -> list[Any]:
    return [vars(parent)["__init__"] for parent in kind.__mro__[:-1] if "__init__" in vars(parent)]


@cache
def _read_annotations(kind: type) -> dict[str, Any]:
    """Return each setting's type: that of its dataclass field, or else what its parameter is annotated with."""
    fields = get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
    annotations = {}
    for name, parameter in _read_parameters(kind).items():
        unknown = parameter.annotation is Parameter.empty or isinstance(parameter.annotation, str)
        annotations[name] = fields.get(name, _UNANNOTATED if unknown else parameter.annotation)
    return annotations


def _list_alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def parse_detector_settings(kind: type, text: str, owner: str) -> dict[str, Any]:
    """Read `k=10,metric=cosine`. A value that fits no type stays text, for `check_types` to refuse."""
    annotations = _read_annotations(kind)
    return {
        key: _parse_value(value, annotations[key]) for key, value in parse_settings(text, annotations, owner).items()
    }


def _parse_value(text: str, annotation: Any) -> Any:
    options = _list_alternatives(annotation)
    if NoneType in options and text.lower() == "none":
        return None
    for option in options:
        try:
            if get_origin(option) is Literal:
                return {str(choice).lower(): choice for choice in get_args(option)}[text.lower()]
            if get_origin(option) is tuple:
                return tuple(_parse_value(part, get_args(option)[0]) for part in text.split("/"))
            if option is bool:
                return _BOOLEANS[text.lower()]
            if option in (int, float):
                return option(text)
        except KeyError, ValueError:
            continue
    return text


def check_types(detector: Any, owner: str) -> None:
    """Raise UsageError if a field of a dataclass detector doesn't fit its annotation. Lists become tuples."""
    kind: type = type(detector)
    annotations = _read_annotations(kind)
    for key in [field.name for field in dataclasses.fields(detector) if field.name in annotations]:
        value, options = getattr(detector, key), _list_alternatives(annotations[key])
        if isinstance(value, list) and any(get_origin(option) is tuple for option in options):
            setattr(detector, key, value := tuple(value))
        if not any(_fits(value, option) for option in options):
            raise UsageError(f"{owner}: {key} must be {' or '.join(map(_describe_type, options))}, not {value!r}")


def _fits(value: Any, option: Any) -> bool:
    if get_origin(option) is Literal:
        return value in get_args(option)
    if option is int:
        return isinstance(value, numbers.Integral)
    if option is float:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    if get_origin(option) is tuple and get_args(option)[1:] == (...,):
        items = _list_alternatives(get_args(option)[0])
        return isinstance(value, tuple) and all(any(_fits(part, item) for item in items) for part in value)
    kind = get_origin(option) or option
    return option is Any or not isinstance(kind, type) or isinstance(value, kind)


def _describe_type(option: Any) -> str:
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

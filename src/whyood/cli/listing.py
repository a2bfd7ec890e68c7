"""The `list` command."""

import inspect
from enum import StrEnum
from typing import Annotated

from typer import Argument

from whyood.cli.messages import print_result


class Kind(StrEnum):
    """What can be listed."""

    detectors = "detectors"
    embedders = "embedders"


def list_methods(kind: Annotated[Kind, Argument(metavar="detectors|embedders")]) -> None:
    """List the detectors with their needs and settings, or the graph embedders of vcn."""
    if kind is Kind.embedders:
        from whyood.graphs import EMBEDDERS

        for name, embedder in EMBEDDERS.items():
            print_result(f"{name:<15}{_get_summary(embedder)}")
        return

    from whyood.detectors import DETECTORS, create_detector
    from whyood.detectors.settings import format_value

    for name in DETECTORS:
        detector = create_detector(name)
        settings = ",".join(f"{key}={format_value(value)}" for key, value in detector.settings().items())
        print_result(f"{name:<10}{_get_summary(type(detector))}")
        print_result(f"{'':<10}  needs {detector.describe_needs()}" + (f"; settings {settings}" if settings else ""))


def _get_summary(kind: type) -> str:
    return " ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split())

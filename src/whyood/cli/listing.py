import inspect
from enum import StrEnum
from typing import Annotated

from typer import Argument


class Kind(StrEnum):
    detectors = "detectors"
    embedders = "embedders"


def listing(kind: Annotated[Kind, Argument(metavar="detectors|embedders")]) -> None:
    """List the detectors with their needs and settings, or the graph embedders of vcn."""
    if kind is Kind.embedders:
        from whyood.graphs import EMBEDDERS

        for name, embedder in EMBEDDERS.items():
            print(f"{name:<15}{_gist(embedder)}")
        return

    from whyood.detectors import DETECTORS, create
    from whyood.detectors.settings import format_value

    for name in DETECTORS:
        detector = create(name)
        needs = [str(need.name).lower() for need in detector.needs] + ["inner layers"] * bool(detector.taps)
        settings = ",".join(f"{key}={format_value(value)}" for key, value in detector.settings().items())
        print(f"{name:<10}{_gist(type(detector))}")
        print(f"{'':<10}  needs {', '.join(needs)}" + (f"; settings {settings}" if settings else ""))


def _gist(kind: type) -> str:
    return " ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split())

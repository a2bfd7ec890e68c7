"""How each kind of evidence is drawn. A new kind is one file with a `draw` function, and one line here."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from PIL import Image

from whyood.report.sections import Section

View = Callable[[Any, Image.Image | None], list[Section]]
"""Turns evidence, and the picture of the image that it is about if there is one, into sections."""

_MOST_TEXT = 2000


def _import_on_use(module: str) -> View:
    """Wrap the `draw` of a module here. Some take a second to import."""
    return lambda evidence, picture: import_module(f"{__name__}.{module}").draw(evidence, picture)


VIEWS: dict[str, View] = {
    "region": _import_on_use("region"),
    "patterns": _import_on_use("patterns"),
    "concepts": _import_on_use("concepts"),
}
"""The view for each value of an evidence class's `kind`."""


def draw_evidence(detector: str, evidence: object, picture: Image.Image | None) -> list[Section]:
    """Draw a detector's evidence with the view for its kind, or as text where there is none."""
    view = VIEWS.get(getattr(evidence, "kind", ""))
    return view(evidence, picture) if view else [Section(detector, str(evidence)[:_MOST_TEXT])]

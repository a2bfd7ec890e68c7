"""Turning an explanation or a description into sections, by way of the view for each kind of evidence."""

import io
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from itertools import groupby
from pathlib import PurePath
from typing import Any

from PIL import Image

from whyood.report.sections import Row, Section, Tile
from whyood.results.explanation import Description, Example, Explanation

CONTEXT, ALARM = "context", "raised the alarm"


@dataclass(frozen=True)
class Drawn:
    """Each section comes with its role: the evidence that raised the alarm, or context."""

    explanation: Explanation
    subject: Tile | None
    sections: list[tuple[Section, str]]


def lay_out(explanation: Explanation) -> Drawn:
    picture = _opened(explanation.picture)
    sections = [
        (section, ALARM if finding.raised_alarm and getattr(finding.evidence, "decisive", True) else CONTEXT)
        for finding in explanation.findings
        for section in _view(finding.detector, finding.evidence, picture)
    ]
    if neighbours := explanation.neighbours:
        if neighbours[0].thumbnail:
            nearest = Section("Nearest normal images", rows=[Row([_tile(example) for example in neighbours])], side=112)
        else:
            nearest = Section("Nearest normal images", ", ".join(example.path for example in neighbours))
        sections.insert(sum(role == ALARM for _, role in sections), (nearest, CONTEXT))
    return Drawn(explanation, Tile(picture) if picture else None, sections)


def lay_out_description(description: Description) -> list[Section]:
    sections = [s for finding in description.findings for s in _view(finding.detector, finding.evidence, None)]
    rows = [
        Row([Tile(_opened(example.thumbnail)) for example in examples], label or "")
        for label, examples in groupby((e for e in description.examples if e.thumbnail), lambda e: e.label)
    ]
    return [*sections, Section("Typical normal images", rows=rows, side=112)] if rows else sections


def _view(detector: str, evidence: Any, picture: Image.Image | None) -> list[Section]:
    """A user's own detector has no view here, so its evidence is shown as text."""
    kind = getattr(evidence, "kind", "")
    if kind.isidentifier() and find_spec(f"whyood.report.views.{kind}"):
        return import_module(f"whyood.report.views.{kind}").draw(evidence, picture)
    return [Section(detector, str(evidence)[:2000])]


def _tile(example: Example) -> Tile:
    name = PurePath(example.path).name
    name = name if len(name) <= 16 else f"…{name[-15:]}"
    return Tile(_opened(example.thumbnail), f"{example.label} · {name}" if example.label else name)


def _opened(jpeg: bytes | None) -> Image.Image | None:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB") if jpeg else None

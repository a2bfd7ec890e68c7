"""Turning an explanation or a description into sections, by way of the view for each kind of evidence."""

import io
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePath

from PIL import Image

from whyood.extraction.inputs import find_seen_box
from whyood.models.preprocess import Preprocess
from whyood.report.sections import Section, Tile, TileRow
from whyood.report.views import draw_evidence
from whyood.results.explanation import Description, Example, Explanation

CONTEXT, ALARM = "context", "raised the alarm"
_SMALL, _LARGE = 224, 480  # twice the sides that they are shown at


@dataclass(frozen=True)
class ExplanationLayout:
    """The sections of one explanation, each with its role: the evidence that raised the alarm, or context."""

    explanation: Explanation
    subject: Tile | None
    sections: list[tuple[Section, str]]


def lay_out(explanation: Explanation) -> ExplanationLayout:
    """Lay an explanation out."""
    picture = _open_jpeg(explanation.picture)
    sections = [
        (section, ALARM if finding.raised_alarm and getattr(finding.evidence, "decisive", True) else CONTEXT)
        for finding in explanation.findings
        for section in draw_evidence(finding.detector, finding.evidence, picture)
    ]
    if neighbours := explanation.neighbours:
        if neighbours[0].thumbnail:
            nearest = Section(
                "Nearest normal images",
                rows=[TileRow([_make_tile(example, explanation.crop) for example in neighbours])],
                side=112,
            )
        else:
            nearest = Section("Nearest normal images", ", ".join(example.path for example in neighbours))
        sections.insert(sum(role == ALARM for _, role in sections), (nearest, CONTEXT))
    caption = "The model doesn't see the shaded part." if explanation.crop else ""
    subject = (
        Tile(_shade_unseen(_open_jpeg(explanation.picture, _LARGE), explanation.crop), caption) if picture else None
    )
    return ExplanationLayout(explanation, subject, sections)


def lay_out_description(description: Description) -> list[Section]:
    """Lay a monitor's description out."""
    sections = [s for finding in description.findings for s in draw_evidence(finding.detector, finding.evidence, None)]
    rows = [
        TileRow([Tile(_open_jpeg(example.thumbnail, _SMALL)) for example in examples], label or "")
        for label, examples in groupby((e for e in description.examples if e.thumbnail), lambda e: e.label)
    ]
    return [*sections, Section("Typical normal images", rows=rows, side=112)] if rows else sections


def _make_tile(example: Example, crop: Preprocess | None) -> Tile:
    name = PurePath(example.path).name
    name = name if len(name) <= 16 else f"…{name[-15:]}"
    picture = _shade_unseen(_open_jpeg(example.thumbnail, _SMALL), crop)
    return Tile(picture, f"{example.label} · {name}" if example.label else name)


def _open_jpeg(jpeg: bytes | None, side: int | None = None) -> Image.Image | None:
    """Open a picture, shrunk to any `side`."""
    picture = Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB") if jpeg else None
    if picture and side:
        picture.thumbnail((side, side))
    return picture


def _shade_unseen(picture: Image.Image | None, crop: Preprocess | None) -> Image.Image | None:
    """Darken the part of a picture that is cropped away before the model sees it."""
    if picture is None or crop is None:
        return picture
    box = tuple((find_seen_box(crop, picture) * picture.size).round().astype(int).ravel().tolist())
    shaded = Image.blend(picture, Image.new("RGB", picture.size, "dimgrey"), 0.7)
    shaded.paste(picture.crop(box), box)
    return shaded

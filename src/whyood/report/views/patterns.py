"""CODE's patterns: in one image beside their references, or as a gallery of every class."""

import io
from pathlib import PurePath

import numpy as np
from PIL import Image, ImageFilter

from whyood.detectors.code.evidence import PatternEvidence, PatternGallery, PatternMatch, ReferenceImage
from whyood.errors import join_first
from whyood.report.sections import Section, Tile, TileRow

_SIDE = 168
_MOST_CLASSES = 100
_OUTLINE = (255, 214, 10)
_SHADE = 0.4


def draw(evidence: PatternEvidence | PatternGallery, picture: Image.Image | None) -> list[Section]:
    """Draw one image's patterns, or the gallery of all."""
    return [_draw_gallery(evidence) if isinstance(evidence, PatternGallery) else _draw_comparison(evidence, picture)]


def _draw_comparison(evidence: PatternEvidence, picture: Image.Image | None) -> Section:
    findings, label = evidence.findings, evidence.label
    title = "Patterns of " + (label or "the normal images")
    if not findings:
        return Section(title, f"The image is taken for {label}, which had too few normal images to learn any from.")
    # The masks cover what the model saw, which may be less than the whole frame.
    seen = _open_picture(evidence.picture) if evidence.picture else picture
    present = sum(finding.present for finding in findings)
    usual = sum(finding.pattern.share for finding in findings)
    text = (
        f"The image shows {present} of {len(findings)}; the normal images that they were learned from show {usual:.1f} "
        f"on average. A match of 0.50 is typical, and a pattern is missing at {evidence.threshold:.2f} or less."
    )
    rows = [
        TileRow([_draw_match(number, finding, seen) for number, finding in enumerate(findings, 1)], "In this image")
    ]
    references = [finding.pattern.reference for finding in findings]
    rows.append(
        TileRow(
            [Tile(_draw_reference(reference), _name_reference(reference)) for reference in references],
            "In normal images",
        )
    )
    return Section(title, text, rows, _SIDE)


def _draw_match(number: int, finding: PatternMatch, seen: Image.Image | None) -> Tile:
    image = None if seen is None else highlight_mask(seen, finding.mask)
    verdict = "found" if finding.present else "missing"
    return Tile(image, f"{number}: {verdict}, match {finding.confidence:.2f}", "good" if finding.present else "bad")


def _draw_gallery(gallery: PatternGallery) -> Section:
    classes = gallery.classes[:_MOST_CLASSES]
    references = [pattern.reference for entry in classes for pattern in entry.patterns]
    if any(reference.picture for reference in references):
        notes = ["Each picture outlines one recurring pattern, in a normal image that stands for it."]
    else:
        notes = ["No pictures of normal images were kept, so each pattern names the image that stands for it."]
    if len({reference.traced for reference in references}) > 1:
        notes.append("The later outlines are coarser: they follow the cells of the model's feature map.")
    if len(classes) < len(gallery.classes):
        notes.append(f"These are the {len(classes)} largest of {len(gallery.classes):,} classes.")
    if gallery.without:
        notes.append(f"There are none for {join_first(gallery.without)}: a class needs two normal images or more.")
    rows = [
        TileRow(
            [
                Tile(_draw_reference(pattern.reference), f"{number}: {_name_reference(pattern.reference)}")
                for number, pattern in enumerate(entry.patterns, 1)
            ],
            f"{entry.label or 'Normal'} ({entry.images:,} images)",
        )
        for entry in classes
    ]
    return Section("Learned patterns", " ".join(notes), rows, _SIDE)


def highlight_mask(picture: Image.Image, mask: bytes | None) -> Image.Image:
    """The picture at a tile's size, grey and shaded but for the outlined mask."""
    scale = _SIDE / max(picture.size)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    picture = picture.convert("RGB").resize(size, Image.Resampling.BICUBIC)
    shaded = picture.convert("L").point(lambda level: round(24 + _SHADE * level)).convert("RGB")
    if mask is None:
        return shaded
    soft = (
        _open_picture(mask).convert("L").resize(size, Image.Resampling.BILINEAR).filter(ImageFilter.GaussianBlur(1.2))
    )
    # The blurred mask passes through its middle level along the edge.
    edge = (2 - np.abs(np.asarray(soft, np.float32) - 127.5) / 48).clip(0, 1)
    shaded.paste(picture, mask=soft)
    shaded.paste(_OUTLINE, mask=Image.fromarray((255 * edge).astype(np.uint8)))
    return shaded


def _draw_reference(reference: ReferenceImage) -> Image.Image | None:
    return highlight_mask(_open_picture(reference.picture), reference.mask) if reference.picture else None


def _name_reference(reference: ReferenceImage) -> str:
    return PurePath(reference.name).name


def _open_picture(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data))

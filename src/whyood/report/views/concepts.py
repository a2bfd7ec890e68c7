"""Concept graphs: an image and its nearest normal one, each with its boxes and its graph; or what is usual."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from whyood.detectors.vcn.evidence import ConceptChange, ConceptEvidence, ConceptSummary, Scene, UsualConcepts
from whyood.detectors.vcn.wording import select_important
from whyood.report.sections import Section, Tile, TileRow

_SIDE = 240
_MOST_BOXES = 20
_MOST_OF_A_CONCEPT = 6
_MOST_NODES = 9
_MOST_FINDINGS = 6
_MOST_CLASSES = 20
_COLOURS = {"unexpected": "#c8401e", "missing": "#1f62b8", "": "#4a5560"}
_FONT: dict[str, Any] = {"fontsize": 7.5, "parse_math": False}  # a dollar sign in a user's word is not a formula

Marks = Mapping[str | frozenset[str], ConceptChange]
"""The finding about a concept, or about a pair of concepts."""


def draw(evidence: ConceptEvidence | ConceptSummary, picture: Image.Image | None) -> list[Section]:
    """Draw one image's concepts, or a summary of the usual ones."""
    return [_draw_summary(evidence) if isinstance(evidence, ConceptSummary) else _draw_comparison(evidence, picture)]


def _draw_comparison(evidence: ConceptEvidence, picture: Image.Image | None) -> Section:
    findings, nearest = evidence.findings[:_MOST_FINDINGS], evidence.nearest
    leading = select_important(findings)
    here, there = (_choose_marks(leading, change) for change in ("unexpected", "missing"))
    absent = [f.concept for f in leading if f.change == "missing" and not f.relation and not f.count and f.usual]
    concepts = {key: finding for key, finding in there.items() if not finding.relation}
    own = [
        Tile(_draw_boxes(evidence.scene, picture, here), "This image"),
        Tile(_draw_graph(evidence.scene, {**concepts, **here}, absent), "Its graph"),
    ]
    normal = [
        Tile(_draw_boxes(nearest, _open_picture(nearest), there), "Nearest normal" + _name_scene(nearest)),
        Tile(_draw_graph(nearest, there), "Its graph"),
    ]
    text = evidence.sentence[0].upper() + evidence.sentence[1:] + "."
    if findings:
        text += " Red is unexpected, and blue is missing."
        labels = [finding.text for finding in findings]
        bars = _draw_bars(labels, [f.effect for f in findings], [_choose_colour(f) for f in findings], "{:.3g}")
        own.append(Tile(bars, "What each adds to the score"))
    return Section("Objects and how they lie", text, [TileRow(own), TileRow(normal)], _SIDE)


def _choose_marks(findings: list[ConceptChange], change: str) -> Marks:
    chosen = [finding for finding in findings if finding.change == change]
    return {frozenset((f.concept, f.other)) if f.relation else f.concept: f for f in reversed(chosen)}


def _choose_colour(finding: ConceptChange | None) -> str:
    return _COLOURS[finding.change if finding else ""]


def _draw_summary(summary: ConceptSummary) -> Section:
    text = "The concepts that normal images show most often, and the image whose objects are most typical."
    if summary.empty:
        text += f" In {summary.empty:.0%} of normal images, no object was found with confidence."
    if summary.empty >= 0.5:
        text += " A vocabulary in the words of your own domain would suit them better."
    if len(summary.classes) > _MOST_CLASSES:
        text += f" These are the {_MOST_CLASSES} largest of {len(summary.classes):,} kinds of image."
    return Section("Usual objects", text, [_draw_usual(entry) for entry in summary.classes[:_MOST_CLASSES]], _SIDE)


def _draw_usual(entry: UsualConcepts) -> TileRow:
    bars = _draw_bars(list(entry.shares), list(entry.shares.values()), [_COLOURS[""]] * len(entry.shares), "{:.0%}")
    tiles = [
        Tile(bars, f"Share of {entry.images:,} images"),
        Tile(_draw_boxes(entry.typical, _open_picture(entry.typical), {}), "Most typical" + _name_scene(entry.typical)),
        Tile(_draw_graph(entry.typical, {}), "Its graph"),
    ]
    return TileRow(tiles, entry.label)


def _name_scene(scene: Scene) -> str:
    return ": " + PurePath(scene.path).name if scene.path else ""


def _open_picture(scene: Scene) -> Image.Image | None:
    return Image.open(io.BytesIO(scene.picture), formats=["JPEG"]) if scene.picture else None


def _draw_boxes(scene: Scene, picture: Image.Image | None, marks: Marks) -> Image.Image:
    """The surest boxes on the picture, or on a blank frame where none was kept. Each concept is named once."""
    width, height = (max(side / max(scene.size), 0.05) for side in scene.size)
    axes = _make_axes(width, height)
    size = axes.figure.canvas.get_width_height()
    backdrop = picture.convert("RGB").resize(size) if picture else Image.new("RGB", size, "#e8eaed")
    axes.invert_yaxis()
    axes.imshow(backdrop, extent=(0, 1, 1, 0), aspect="auto", interpolation="none")
    taken: dict[str, tuple[float, float]] = {}
    line = 0.062 / height
    drawn: Counter[str] = Counter()
    for box in sorted(scene.boxes, key=lambda box: (box.concept not in marks, -box.confidence)):
        if drawn[box.concept] == _MOST_OF_A_CONCEPT or drawn.total() == _MOST_BOXES:
            continue
        drawn[box.concept] += 1
        x1, y1, x2, y2 = box.corners
        colour, layer = _choose_colour(marks.get(box.concept)), 2 if box.concept in marks else 1
        for edge, thickness in (("white", 2.4), (colour, 1.3)):
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=edge, lw=thickness, zorder=layer))
        if box.concept not in taken and len(taken) < _MOST_NODES:
            name = _shorten(box.concept, 20)
            x, y = max(0.01, min(x1, 1 - 0.026 * (len(name) + 1) / width)), max(0.01, min(y1, 1 - line))
            while y < 1 - 2 * line and any(abs(y - b) < line * 0.99 and abs(x - a) < 0.3 for a, b in taken.values()):
                y += line
            taken[box.concept] = x, y
            axes.text(x, y, name, va="top", color="white", bbox={"fc": colour, "lw": 0, "pad": 1}, **_FONT)
    return _render_axes(axes)


def _draw_graph(scene: Scene, marks: Marks, absent: list[str] | None = None) -> Image.Image:
    """The concepts on a circle, with those that are `absent` in dashes. A heavier edge is drawn thicker."""
    axes = _make_axes()
    present = sorted(scene.nodes, key=lambda name: name not in marks)[: _MOST_NODES - len(absent or [])]
    names = sorted([*present, *(absent or [])])
    angles = np.pi / 2 - (np.arange(len(names)) + 0.25) * 2 * np.pi / max(1, len(names))
    radius = 0.0 if len(names) == 1 else 1.0
    places = dict(zip(names, 0.5 + radius * np.stack([0.34 * np.cos(angles), 0.4 * np.sin(angles)], 1), strict=True))
    for edge in scene.edges:
        if edge.first in places and edge.second in places:
            ends, mark = (
                np.stack([places[edge.first], places[edge.second]]),
                marks.get(frozenset((edge.first, edge.second))),
            )
            colour = _choose_colour(mark) if mark else "#b9c0c7"
            axes.plot(*ends.T, color=colour, lw=0.8 + 0.6 * np.log(edge.weight), zorder=2 if mark else 1)
            if mark or len(present) <= 3:
                middle, backing = 0.58 * ends[0] + 0.42 * ends[1], {"fc": "white", "lw": 0, "pad": 0.5}
                _draw_label(axes, middle, (mark or edge).relation, _choose_colour(mark), backing)
    for name, place in places.items():
        colour, count = _choose_colour(marks.get(name)), scene.nodes.get(name, 0)
        frame = {
            "boxstyle": "round,pad=0.3",
            "fc": colour if count else "white",
            "ec": colour,
            "ls": "-" if count else "--",
        }
        text = _shorten(name, 24) + (f" ×{count}" if count > 1 else "")
        _draw_label(axes, place, textwrap.fill(text, 12), "white" if count else colour, frame)
    note = f"and {len(scene.nodes) - len(present)} more" if len(present) < len(scene.nodes) else ""
    axes.text(0.02, 0.02, note if scene.nodes else "no objects found", color=_COLOURS[""], **_FONT)
    return _render_axes(axes)


def _draw_bars(labels: list[str], values: list[float], colours: list[str], style: str) -> Image.Image:
    axes = _make_axes()
    step = 0.98 / max(len(labels), _MOST_FINDINGS)
    for number, (label, value, colour) in enumerate(zip(labels, values, colours, strict=True)):
        top, length = 0.98 - number * step, 0.8 * value / max(values)
        axes.text(0.02, top, _shorten(label, 42), va="top", **_FONT)
        axes.barh(top - 0.055 - step * 0.17, length, step * 0.28, 0.02, color=colour)
        axes.text(length + 0.04, top - 0.055 - step * 0.17, style.format(value), va="center", fontsize=7, color=colour)
    return _render_axes(axes)


def _draw_label(axes: Axes, place: np.ndarray, text: str, colour: str, frame: dict[str, Any]) -> None:
    axes.text(place[0], place[1], text, ha="center", va="center", color=colour, bbox=frame, **_FONT)


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _make_axes(width: float = 1, height: float = 1) -> Axes:
    """Bare axes from 0 to 1, at twice the size shown."""
    figure = Figure((width * _SIDE / 100, height * _SIDE / 100), dpi=200, facecolor="white")
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()
    return axes


def _render_axes(axes: Axes) -> Image.Image:
    canvas = axes.figure.canvas
    assert isinstance(canvas, FigureCanvasAgg)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the sentence above the pictures has the word whole
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

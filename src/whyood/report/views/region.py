"""A heat map with a box around each unusual region, and close-ups beside the same parts of a normal image."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from whyood.detectors.patch import Region
from whyood.images.cropping import scale_box
from whyood.report.sections import Section, Tile, TileRow
from whyood.results.regions import find_covered_box, outline_regions, resize_heat

_SIDE, _DRAWN = 184, 400
_MOST_CLOSE_UPS = 3
_AROUND, _LEAST_CLOSE_UP = 1.6, 0.2  # times the box's longer side, and of the frame's
_WARM, _HOT, _BOX = (255, 214, 10), (230, 40, 20), (0, 220, 255)
_OPACITY = 0.55


def draw(evidence: Region, picture: Image.Image | None) -> list[Section]:
    """Draw a heat map and its boxes over their picture."""
    if picture is None:
        return [Section("Unusual regions", _describe(evidence, 0))]
    picture = picture.convert("RGB")
    boxes = outline_regions(evidence, picture.size)["boxes"] if evidence.flagged else []
    rows = [TileRow([Tile(draw_heat(evidence, picture, boxes), "Heat map")])]
    normal = Image.open(io.BytesIO(evidence.normal), formats=["JPEG"]).convert("RGB") if evidence.normal else None
    for number, box in enumerate([] if evidence.widespread else boxes[:_MOST_CLOSE_UPS], 1):
        shares = _find_close_up(box, picture.size)
        tiles = [Tile(_enlarge(picture, shares), f"Region {number}, which measures {_format(box['strength'])}", "bad")]
        if normal:
            tiles.append(Tile(_enlarge(normal, shares, tiles[0].image), "The same part of the nearest normal image"))
        rows.append(TileRow(tiles))
    return [Section("Unusual regions", _describe(evidence, len(boxes)), rows, _SIDE)]


def _describe(evidence: Region, boxes: int) -> str:
    peak = float(evidence.heat.max())
    where = "Much of the frame is unusual, most of all" if evidence.widespread else "The most unusual part is"
    text = f"{where} {evidence.position}. It measures {_format(peak)}"
    if peak > 1:
        text += ", where a typical part measures 0 and one above 1 raises the alarm."
    elif evidence.flagged:
        text += ". It would take more than 1 to raise the alarm alone, so other evidence added to it."
    else:
        text += ", and it takes more than 1 to raise the alarm."
    return text + (f" {boxes} regions are boxed." if boxes > 1 else "")


def _format(heat: float) -> str:
    """Round away from 1, so that the figure is on the side of it that the verdict is."""
    return f"{(np.ceil if heat > 1 else np.floor)(round(10 * heat, 4)) / 10:.1f}"


def draw_heat(evidence: Region, picture: Image.Image, boxes: list[dict[str, Any]]) -> Image.Image:
    """Colour a picture by its heat, and draw the `boxes` of an outline."""
    scale = _DRAWN / max(picture.size)
    shown = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    left, top, right, bottom = scale_box(find_covered_box(evidence, picture.size), shown.size)
    heat = resize_heat(evidence, right - left, bottom - top)
    # Colour starts halfway to the alarm, and is red only past it. Beside a strong peak it starts later.
    start = max(0.5, min(1.0, float(heat.max()) / 2))
    redness = ((heat - 1) / max(0.25, float(heat.max()) / 2 - 0.5)).clip(0, 1)[..., None]
    colour = np.array(_WARM) * (1 - redness) + np.array(_HOT) * redness
    opacity = 255 * _OPACITY * ((heat - start) / 0.5).clip(0, 1)
    layer = Image.fromarray(np.dstack([colour, opacity]).astype(np.uint8))
    shown.paste(layer, (left, top), layer)
    pen = ImageDraw.Draw(shown)
    for number, box in enumerate(boxes, 1):
        x, y, width, height = (scale * box[name] for name in ("x", "y", "width", "height"))
        pen.rectangle((x - 2, y - 2, x + width + 1, y + height + 1), outline=_BOX, width=2)
        if len(boxes) > 1 and number <= _MOST_CLOSE_UPS:
            place = min(x + width + 5, shown.width - 16), max(0, y - 6)
            pen.text(place, str(number), _BOX, font_size=24, stroke_width=2, stroke_fill="black")
    return shown


def _find_close_up(box: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    """Return a square around a box, as far as it fits: (left, top) and (right, bottom), as shares of the frame."""
    extent = np.array([box["width"], box["height"]])
    shares = (max(_AROUND * extent.max(), _LEAST_CLOSE_UP * max(size)) / np.array(size)).clip(max=1)
    corner = ((np.array([box["x"], box["y"]]) + extent / 2) / size - shares / 2).clip(0, 1 - shares)
    return np.stack([corner, corner + shares])


def _enlarge(picture: Image.Image, shares: np.ndarray, like: Image.Image | None = None) -> Image.Image:
    part = picture.crop(scale_box(tuple(shares.ravel().tolist()), picture.size))
    return part.resize(like.size) if like else ImageOps.contain(part, (_SIDE, _SIDE))

"""A heat map of an image's unusual patches, beside a close-up of the most unusual one."""

import numpy as np
from PIL import Image, ImageDraw

from whyood.detectors.patch import Region
from whyood.extraction import inputs
from whyood.report.sections import Section, Tile, TileRow

_SIDE = 224
_CLOSE_UP = 0.34  # of the frame's width and height
_WARM, _HOT = (255, 214, 10), (230, 40, 20)
_OPACITY = 0.6


def draw(evidence: Region, picture: Image.Image | None) -> list[Section]:
    """Draw a heat map over its picture."""
    peak = float(evidence.heat.max())
    where = "Much of the frame is unusual, most of all" if evidence.widespread else "The most unusual part is"
    text = (
        f"{where} {evidence.position}. It measures {peak:.1f}. Typical parts of normal images measure 0, and only "
        "5% of normal images have a part above 1."
    )
    rows = []
    if picture is not None:
        picture = picture.convert("RGB")
        rows = [
            TileRow(
                [Tile(_draw_heat(evidence, picture), "Heat map"), Tile(_draw_close_up(evidence, picture), "Close-up")]
            )
        ]
    return [Section("Unusual regions", text, rows, _SIDE)]


def find_seen_box(evidence: Region, picture: Image.Image) -> np.ndarray:
    """The part of the frame that the model saw: (left, top) and (right, bottom), as shares of its size."""
    return inputs.find_seen_box(evidence.preprocess, picture) if evidence.preprocess else np.array([[0, 0], [1, 1]])


def _find_close_up_box(evidence: Region, picture: Image.Image) -> np.ndarray:
    start, end = find_seen_box(evidence, picture)
    centre = start + (end - start) * ((np.array(evidence.peak) + 0.5) / evidence.heat.shape)[::-1]
    corner = (centre - _CLOSE_UP / 2).clip(0, 1 - _CLOSE_UP)
    return np.stack([corner, corner + _CLOSE_UP])


def _draw_heat(evidence: Region, picture: Image.Image) -> Image.Image:
    shown = picture.resize(_fit_size(picture), Image.Resampling.BICUBIC)
    start, end = (find_seen_box(evidence, picture) * shown.size).round().astype(int)
    size = tuple(np.maximum(1, end - start).tolist())
    heat = Image.fromarray(evidence.heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
    # Colour starts halfway to the peak, so that a strong one doesn't flood the frame.
    level = (2 * np.asarray(heat) / max(1.0, float(evidence.heat.max())) - 1).clip(0, 1)[..., None]
    colour = np.array(_WARM) * (1 - level) + np.array(_HOT) * level
    layer = Image.fromarray(np.dstack([colour, 255 * _OPACITY * (2.5 * level).clip(0, 1)]).astype(np.uint8))
    shown.paste(layer, tuple(start.tolist()), layer)
    ImageDraw.Draw(shown).rectangle(
        (_find_close_up_box(evidence, picture) * shown.size).ravel().tolist(), outline="white"
    )
    return shown


def _draw_close_up(evidence: Region, picture: Image.Image) -> Image.Image:
    box = (_find_close_up_box(evidence, picture) * picture.size).clip(0, picture.size)
    return picture.resize(_fit_size(picture), Image.Resampling.BICUBIC, tuple(box.ravel().tolist()))


def _fit_size(picture: Image.Image) -> tuple[int, int]:
    scale = _SIDE / max(picture.size)
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))

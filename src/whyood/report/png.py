"""Sections drawn as one picture, for places where a page won't do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from whyood.report.html import COLOURS
from whyood.report.sections import Section, Tile, TileRow

_WIDTH, _MARGIN, _GAP = 1120, 24, 6
_INNER = _WIDTH - 2 * _MARGIN


@dataclass
class _Block:
    """Pictures at their places, which add up to a larger one."""

    parts: list[tuple[Image.Image, tuple[int, int]]] = field(default_factory=list)

    def image(self, width: int | None = None) -> Image.Image:
        ends = [(x + part.width, y + part.height) for part, (x, y) in self.parts] or [(1, 1)]
        whole = Image.new("RGB", (width or max(x for x, _ in ends), max(y for _, y in ends)), "white")
        for part, place in self.parts:
            whole.paste(part, place)
        return whole


def draw_sections(sections: Sequence[tuple[Section, str]]) -> Image.Image:
    """Draw sections one below another, as one picture."""
    blocks = []
    for section, role in sections:
        parts = [_draw_text(section.title + (f" ({role})" if role else ""), _INNER, 16, "ink", bold=True)]
        parts += [_draw_text(section.text, _INNER, 14, "plain")] if section.text else []
        parts += [_flow_parts([_draw_row(row, section.side) for row in section.rows], 22)] if section.rows else []
        blocks.append(_stack_parts(parts, _GAP))
    return ImageOps.expand(_stack_parts(blocks, 20), _MARGIN, "white")


def _draw_row(row: TileRow, side: int) -> Image.Image:
    tiles = _flow_parts([_draw_tile(tile, side) for tile in row.tiles], _GAP)
    return _stack_parts([_draw_text(row.title, tiles.width, 13, "ink", bold=True), tiles], 2) if row.title else tiles


def _draw_tile(tile: Tile, side: int) -> Image.Image:
    if tile.image is None:
        picture = Image.new("RGB", (side, side), "white")
    else:
        method = Image.Resampling.NEAREST if tile.image.width <= 64 else Image.Resampling.BICUBIC
        picture = ImageOps.contain(tile.image.convert("RGB"), (side, side), method)
    if tile.image is None or tile.mark != "plain":
        box = (0, 0, picture.width - 1, picture.height - 1)
        ImageDraw.Draw(picture).rectangle(box, outline=COLOURS[tile.mark], width=2)
    return _stack_parts([picture, _draw_text(tile.caption, side, 11, tile.mark)], 3) if tile.caption else picture


def _stack_parts(parts: list[Image.Image], gap: int) -> Image.Image:
    block, y = _Block(), 0
    for part in parts:
        block.parts.append((part, (0, y)))
        y += part.height + gap
    return block.image()


def _flow_parts(parts: list[Image.Image], gap: int) -> Image.Image:
    """Place parts from left to right, going on to a new line where the next doesn't fit."""
    block, x, y, bottom = _Block(), 0, 0, 0
    for part in parts:
        if x and x + part.width > _INNER:
            x, y = 0, bottom + _GAP
        block.parts.append((part, (x, y)))
        x, bottom = x + part.width + gap, max(bottom, y + part.height)
    return block.image()


def _draw_text(text: str, width: int, size: int, colour: str, *, bold: bool = False) -> Image.Image:
    font, height = _load_font(size, bold), round(size * 1.35)
    lines = [line for paragraph in text.splitlines() for line in _wrap_text(paragraph, font, width)]
    image = Image.new("RGB", (width, height * max(1, len(lines))), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, number * height), line, COLOURS[colour], font)
    return image


def _wrap_text(text: str, font: ImageFont.FreeTypeFont, width: int) -> Iterator[str]:
    line = ""
    for character in text:
        if line and font.getlength(line + character) > width:
            done, space, rest = line.rpartition(" ")
            yield done if space else rest
            line = rest if space else ""
        line += character
    yield line


@cache
def _load_font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)

"""Sections drawn as one picture, for places where a page won't do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from whyood.report.html import COLOURS
from whyood.report.sections import Row, Section, Tile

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


def draw_sheet(sections: Sequence[tuple[Section, str]]) -> Image.Image:
    blocks = []
    for section, role in sections:
        parts = [_text(section.title + (f" ({role})" if role else ""), _INNER, 16, "ink", bold=True)]
        parts += [_text(section.text, _INNER, 14, "plain")] if section.text else []
        parts += [_flow([_row(row, section.side) for row in section.rows], 22)] if section.rows else []
        blocks.append(_stack(parts, _GAP))
    return ImageOps.expand(_stack(blocks, 20), _MARGIN, "white")


def _row(row: Row, side: int) -> Image.Image:
    tiles = _flow([_tile(tile, side) for tile in row.tiles], _GAP)
    return _stack([_text(row.title, tiles.width, 13, "ink", bold=True), tiles], 2) if row.title else tiles


def _tile(tile: Tile, side: int) -> Image.Image:
    if tile.image is None:
        picture = Image.new("RGB", (side, side), "white")
    else:
        method = Image.Resampling.NEAREST if tile.image.width <= 64 else Image.Resampling.BICUBIC
        picture = ImageOps.contain(tile.image.convert("RGB"), (side, side), method)
    if tile.image is None or tile.mark != "plain":
        box = (0, 0, picture.width - 1, picture.height - 1)
        ImageDraw.Draw(picture).rectangle(box, outline=COLOURS[tile.mark], width=2)
    return _stack([picture, _text(tile.caption, side, 11, tile.mark)], 3) if tile.caption else picture


def _stack(parts: list[Image.Image], gap: int) -> Image.Image:
    block, y = _Block(), 0
    for part in parts:
        block.parts.append((part, (0, y)))
        y += part.height + gap
    return block.image()


def _flow(parts: list[Image.Image], gap: int) -> Image.Image:
    """Left to right, and on to a new line where the next doesn't fit."""
    block, x, y, bottom = _Block(), 0, 0, 0
    for part in parts:
        if x and x + part.width > _INNER:
            x, y = 0, bottom + _GAP
        block.parts.append((part, (x, y)))
        x, bottom = x + part.width + gap, max(bottom, y + part.height)
    return block.image()


def _text(text: str, width: int, size: int, colour: str, *, bold: bool = False) -> Image.Image:
    font, height = _font(size, bold), round(size * 1.35)
    lines = [line for paragraph in text.splitlines() for line in _wrapped(paragraph, font, width)]
    image = Image.new("RGB", (width, height * max(1, len(lines))), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, number * height), line, COLOURS[colour], font)
    return image


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: int) -> Iterator[str]:
    line = ""
    for character in text:
        if line and font.getlength(line + character) > width:
            done, space, rest = line.rpartition(" ")
            yield done if space else rest
            line = rest if space else ""
        line += character
    yield line


@cache
def _font(size: int, bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size)

"""What a view makes of evidence: captioned pictures in rows, which become HTML or PNG alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from PIL import Image


@dataclass(frozen=True)
class Tile:
    """A picture, or an empty frame where there is none. `mark` colours the frame and the caption."""

    image: Image.Image | None
    caption: str = ""
    mark: Literal["plain", "good", "bad"] = "plain"


@dataclass(frozen=True)
class TileRow:
    """Tiles side by side."""

    tiles: Sequence[Tile]
    title: str = ""


@dataclass(frozen=True)
class Section:
    """A titled part of an explanation, in plain text and tiles. Each tile is shown in a square of `side` pixels."""

    title: str
    text: str = ""
    rows: Sequence[TileRow] = ()
    side: int = 128

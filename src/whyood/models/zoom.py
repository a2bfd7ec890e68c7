"""A second, finer view of each frame, for defects that are too small to see at the model's own input size."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from whyood.images.cropping import WHOLE_FRAME, Box
from whyood.models.preprocess import MAX_SIDE, Preprocess

_MOST_IN_A_TILE = 1200 * 14 * 14  # pixels; attention's cost for each patch grows with a tile's size
_STEP = 2  # patches; with fewer different sizes, the model is converted less often


@dataclass(frozen=True)
class Zoom:
    """The `box` of the frame is resized to `tiles` (rows, columns) model inputs, each of `tile` (height, width)."""

    tile: tuple[int, int]
    tiles: tuple[int, int] = (1, 1)
    box: Box = WHOLE_FRAME

    @classmethod
    def cover(cls, height: float, width: float, box: Box, *, patch: int | None, fixed: tuple[int, int]) -> Zoom:
        """Make the view of about `height` x `width` pixels.

        A model that cuts any input into squares of `patch` gets few, large tiles. Any other gets tiles of `fixed`.
        """
        shrink = min(1.0, MAX_SIDE / max(height, width))
        sides = height * shrink, width * shrink
        if patch is None:
            rows, columns = (_count_steps(side, length) for side, length in zip(sides, fixed, strict=True))
            return cls(fixed, (rows, columns), box)
        rows = columns = 1
        while math.prod(sides) / (rows * columns) > _MOST_IN_A_TILE:
            rows, columns = (rows + 1, columns) if sides[0] / rows > sides[1] / columns else (rows, columns + 1)
        step = _STEP * patch
        tile = step * _count_steps(sides[0], step * rows), step * _count_steps(sides[1], step * columns)
        return cls(tile, (rows, columns), box)

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of all the tiles together."""
        return self.tile[0] * self.tiles[0], self.tile[1] * self.tiles[1]

    def adapt(self, preprocess: Preprocess) -> Preprocess:
        """Return the model's preprocessing for this view, once its box is cut out."""
        return replace(preprocess, size=self.size, resize=None, aspect="any")

    def split(self, pixels: Tensor) -> Tensor:
        """Cut images (N, C, height, width) into tiles (N · rows · columns, C, tile height, tile width)."""
        grid = pixels.unflatten(3, (self.tiles[1], -1)).unflatten(2, (self.tiles[0], -1))
        return grid.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

    def join(self, patches: Tensor) -> Tensor:
        """Lay the tiles' patches (N · rows · columns, H, W, D) side by side, as (N, rows · H, columns · W, D)."""
        return patches.unflatten(0, (-1, *self.tiles)).transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def __str__(self) -> str:
        count, (left, top, right, bottom) = math.prod(self.tiles), self.box
        text = f"{self.size[1]} x {self.size[0]} pixels" + (f" in {count} tiles" if count > 1 else "")
        if self.box == WHOLE_FRAME:
            return text
        return f"{text}, from {left:.0%} to {right:.0%} across and {top:.0%} to {bottom:.0%} down; the rest is empty"


def _count_steps(length: float, step: int) -> int:
    return max(1, min(round(length / step), MAX_SIDE // step))

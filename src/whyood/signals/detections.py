"""The objects found in one image, and what finds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image


@dataclass(frozen=True, eq=False)
class Detections:
    """`boxes` (n, 4) are x1, y1, x2, y2 in pixels of the upright, unpadded image of `size` (width, height).

    `concepts` (n,) index the vocabulary, and `scores` (n,) are confidences from 0 to 1. A box counts as
    an object from a score of `threshold`, which depends on the model; fainter ones are soft evidence.
    """

    boxes: np.ndarray
    concepts: np.ndarray
    scores: np.ndarray
    size: tuple[int, int]
    threshold: float = 0.5

    def __len__(self) -> int:
        return len(self.concepts)


class ObjectFinder(Protocol):
    """An object detector, or a file of another one's results."""

    vocabulary: tuple[str, ...]
    side: int
    """The shortest side at which it wants images decoded; 0 if it needs no pixels."""

    @property
    def cache_key(self) -> str | None:
        """Equal for finders that give equal detections; None where they don't follow from the pixels."""

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> Any:
        """Get one image ready, in a decoding thread. Raise ImageError to give it an error row."""

    def __call__(self, prepared: Sequence[Any]) -> list[Detections]: ...

    def state(self) -> dict[str, Any]:
        """What a monitor saves to get this finder back."""

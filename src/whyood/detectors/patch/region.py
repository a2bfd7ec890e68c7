"""Where an image is unusual, as a heat map, and that in words."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from whyood.detectors.patch.peaks import separate_peaks
from whyood.models.preprocess import Preprocess

_WIDESPREAD = 1 / 3
_POSITIONS = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the centre", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


@dataclass(frozen=True)
class Region:
    """A map of how unusual each part of one image is.

    `heat` (rows, columns) is 0 at a typical normal patch, and passes 1 at a part that alone would raise the alarm.
    """

    kind: ClassVar[str] = "region"

    heat: np.ndarray
    preprocess: Preprocess | None = None
    """How the model's input, which the map covers, was cut from the frame."""
    decisive: bool = True
    fault: str = ""
    """What is wrong at the peak, such as "something is missing", where more can be said than that it is unusual."""
    flagged: bool = True
    """False if the image passes, so that no part of it is to be boxed."""
    normal: bytes | None = field(default=None, repr=False)
    """A JPEG of the nearest normal image."""

    @property
    def peak(self) -> tuple[int, int]:
        """The row and column of the most unusual patch."""
        row, column = np.unravel_index(self.heat.argmax(), self.heat.shape)
        return int(row), int(column)

    @property
    def widespread(self) -> bool:
        """Whether too much of the image is unusual to speak of one region."""
        return not self.fault and bool((self.heat > max(1, self.heat.max() / 2)).mean() > _WIDESPREAD)

    @property
    def position(self) -> str:
        """Where the peak is, in words."""
        row, column = (int(3 * (at + 0.5) / size) for at, size in zip(self.peak, self.heat.shape, strict=True))
        return _POSITIONS[row][column]

    @property
    def reason(self) -> str:
        """The reason for an alarm that this map raised."""
        if self.widespread:
            return "unusual over much of the frame"
        if not self.fault and len(separate_peaks(self.heat)) > 1:
            return f"several unusual regions, the strongest {self.position}"
        return f"{self.fault or 'one unusual region'}, {self.position}"

"""What CODE has to show, as plain data. A mask is a one-bit PNG that covers the whole of its picture."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class ReferenceImage:
    """A normal image that shows a pattern. `picture` is a JPEG of what the model saw, or None where none is kept.

    A `traced` mask comes from SmoothGrad, and any other from the cells of the feature map.
    """

    name: str
    picture: bytes | None
    mask: bytes | None
    traced: bool


@dataclass(frozen=True)
class Pattern:
    """One of a class's patterns. `share` of the class's normal images show it."""

    reference: ReferenceImage
    share: float


@dataclass(frozen=True)
class PatternMatch:
    """A pattern looked for in an image. `cell` is the (row, column) of its best match in the feature map.

    A typical normal image has a `confidence` of 0.5. Only a pattern that is present has a `mask`.
    """

    pattern: Pattern
    confidence: float
    present: bool
    cell: tuple[int, int]
    mask: bytes | None


@dataclass(frozen=True)
class PatternEvidence:
    """The patterns of the class that an image is taken for: none, if that class has none.

    `label` is None where there is only one class. `picture` is a JPEG of what the model saw, if it was given.
    """

    kind: ClassVar[str] = "patterns"

    label: str | None
    threshold: float
    picture: bytes | None
    findings: list[PatternMatch]


@dataclass(frozen=True)
class ClassPatterns:
    """The patterns learned from a class's `images` normal images."""

    label: str | None
    images: int
    patterns: list[Pattern]


@dataclass(frozen=True)
class PatternGallery:
    """Every class's patterns. `without` names the classes that had too few normal images for any."""

    kind: ClassVar[str] = "patterns"

    classes: list[ClassPatterns]
    without: list[str]

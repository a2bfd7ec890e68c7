"""One input, not yet decoded, and a stream of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Preprocessed:
    """A float tensor (channels, height, width) that the caller has already made into a model input."""

    tensor: Tensor


@dataclass
class Sample:
    """`data` is a Path, encoded bytes, a PIL image, an array or a `Preprocessed` tensor."""

    path: str
    data: Any
    label: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        # File names need not be valid UTF-8, but tables and pages must be.
        self.path = _printable(self.path)
        self.label = self.label and _printable(self.label)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@dataclass
class Source:
    """Samples in a fixed order. `total` is None where it isn't known ahead.

    `skipped` lists the files in a folder that are not images.
    """

    name: str
    samples: Callable[[], Iterable[Sample]]
    total: int | None = None
    skipped: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples())

    @classmethod
    def of(cls, name: str, samples: list[Sample]) -> "Source":
        return cls(name, lambda: samples, len(samples))

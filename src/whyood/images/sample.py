"""One input, not yet decoded, and a stream of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from whyood.errors import ImageError, WhyoodError
from whyood.images.locations import describe_cause


@dataclass(frozen=True)
class Preprocessed:
    """A float tensor (channels, height, width) that the caller has already made into a model input."""

    tensor: Tensor


@dataclass
class Sample:
    """One input, not yet decoded.

    `data` is a file's `Location`, encoded bytes, a PIL image, an array, a `Preprocessed` tensor, or an ImageError.
    """

    path: str
    data: Any
    label: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        # File names need not be valid UTF-8, but tables and pages must be.
        self.path = _make_printable(self.path)
        self.label = self.label and _make_printable(self.label)
        self.group = self.group and _make_printable(self.group)


def _make_printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class FitLimits:
    """What matters when a source is learnt from, and not when it is only scored."""

    refusal: str | None = None
    """Why its images can't be taken as normal together, and what to give instead."""
    label_fault: str | None = None
    """Why its labels couldn't be read."""
    labels_are_ids: bool = False
    """Whether its labels name single items, and not classes."""


@dataclass
class Source:
    """Samples in a fixed order. `total` is None where it isn't known ahead.

    `skipped` lists the files in a folder that are not images, or are masks. `find_limits` is called only for
    fitting, as it may have to read a file through.
    """

    name: str
    samples: Callable[[], Iterable[Sample]]
    total: int | None = None
    skipped: list[str] = field(default_factory=list)
    find_limits: Callable[[], FitLimits] = FitLimits

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples())

    @classmethod
    def of(cls, name: str, samples: list[Sample]) -> Source:
        """Make a source of samples that are in memory."""
        return cls(name, lambda: samples, len(samples))

    def require_normal(self) -> FitLimits:
        """Raise WhyoodError if the images can't be taken as normal together, and else return their other limits."""
        limits = self.find_limits()
        if limits.refusal:
            raise WhyoodError(limits.refusal)
        return limits

    def prepare_for_fitting(self) -> Source:
        """Return the same rows as they are to be learnt from. Raise WhyoodError if they can't be."""
        limits = self.require_normal()
        if limits.label_fault:
            raise WhyoodError(f"{limits.label_fault}; or ignore the labels with --labels none")
        if limits.labels_are_ids:
            return replace(self, samples=lambda: (replace(sample, label=None) for sample in self))
        return self


def read_until_damaged(samples: Iterator[Sample], file: object) -> Iterator[Sample]:
    """The samples of one container file. Where it breaks off, one error row stands for the rest."""
    count = 0
    try:
        for sample in samples:
            yield sample
            count += 1
    except WhyoodError:
        raise
    except Exception as error:  # from the file system, or the library that reads the format
        lost = f"unreadable after {count:,} of its images" if count else "unreadable"
        yield Sample(str(file), ImageError(f"{lost}: {describe_cause(error)}"))

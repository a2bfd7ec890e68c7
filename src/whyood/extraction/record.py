"""The two forms that images have between a source and the detectors: a `Record` each, and a `Batch` of them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from whyood.images import Picture, Sample
from whyood.images.sample import Preprocessed
from whyood.signals.detections import Detections
from whyood.signals.signals import Signals


class Output(NamedTuple):
    """Names one thing that is computed for an image: a field of `Record`, and in `taps` the tap's key."""

    field: str
    tap: str = ""


@dataclass(slots=True)
class Record:
    """One input, and what is known of it so far."""

    sample: Sample
    error: str | None = None
    """Why it has no outputs."""

    missing: list[Output] = field(default_factory=list)
    """The outputs that are still to be computed in this pass."""
    content: bytes | dict[int, Picture] | Preprocessed | None = None
    """What was read, until it is decoded. An image in memory is already a picture for each side of the plan."""
    content_hash: bytes = b""
    checksum: int | None = None
    finder_input: Any = None

    digest: Tensor | None = None
    size: Tensor | None = None
    """The upright original's width and height."""
    grey16: Tensor | None = None
    thumbnail: bytes | None = None
    picture: bytes | None = None
    """A larger JPEG, for an explanation."""
    pixels: Tensor | None = None
    zoomed_pixels: Tensor | None = None
    features: Tensor | None = None
    map: Tensor | None = None
    taps: dict[str, list[Tensor]] = field(default_factory=dict)
    objects: Detections | None = None

    def get(self, output: Output) -> Any:
        """Return one output, or None if it is not there."""
        return self.taps.get(output.tap) if output.tap else getattr(self, output.field)

    def set(self, output: Output, value: Any) -> None:
        """Store one output."""
        if output.tap:
            self.taps[output.tap] = value
        else:
            setattr(self, output.field, value)

    def copy(self) -> Record:
        """Return a copy to keep. The model's outputs are rows of a whole batch's, which would be kept with them."""
        return replace(
            self,
            features=None if self.features is None else self.features.clone(),
            map=None if self.map is None else self.map.clone(),
            taps={key: [layer.clone() for layer in layers] for key, layers in self.taps.items()},
        )


@dataclass(frozen=True)
class Batch:
    """Consecutive inputs. `signals` has a row for each record without an error."""

    records: list[Record]
    signals: Signals

    @classmethod
    def of(cls, records: list[Record], signals: Signals, not_finite: str) -> Batch:
        """Make a batch in which each record whose signals hold NaN or infinity has the error `not_finite`."""
        finite = signals.find_finite_rows()
        if finite.all():
            return cls(records, signals)
        for record, usable in zip(select_readable(records), finite.tolist(), strict=True):
            if not usable:
                record.error = not_finite
        return cls(records, signals[finite.nonzero()[:, 0]])


def select_readable(records: list[Record]) -> list[Record]:
    """Return the records that have no error."""
    return [record for record in records if record.error is None]

"""A whole set of images after its one pass through the models."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.extraction.extractor import Extracted
from whyood.images import Sample, Source
from whyood.images.locations import Place, Remote
from whyood.signals.signals import Signals
from whyood.signals.store import Store

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Reading:
    """`store` has a row for each readable image, and its `labels` index `labels` here, which are sorted.

    `inputs` has every input in order, without any data but a file's place, and `errors` has an entry for each.
    """

    name: str
    store: Store
    labels: tuple[str, ...] = ()
    inputs: Sequence[Sample] = ()
    errors: Sequence[str | None] = ()
    skipped: Sequence[str] = field(default_factory=list)

    @classmethod
    def collect(cls, source: Source, batches: Iterable[Extracted]) -> "Reading":
        inputs = _Inputs()
        errors: list[str | None] = []

        def signals() -> Iterator[Signals]:
            for batch in batches:
                inputs.extend(batch.samples)
                errors.extend(batch.errors)
                yield batch.signals

        store = Store.collect(signals())
        reading = cls(source.name, store, (), _Made(inputs.sample, len(errors)), errors, source.skipped)
        if not errors:
            raise WhyoodError(f"no images in {source.name}")
        if not len(reading.store):
            raise WhyoodError(f"no image in {source.name} can be read; {inputs.paths[0]}: {errors[0]}")
        given = [label for label, error in zip(inputs.labels, errors, strict=True) if error is None]
        if any(given):
            labels, numbers = _numbered([label or NO_LABEL for label in given])
            reading = replace(reading, labels=labels, store=reading.store.with_columns(labels=numbers))
        given = [group for group, error in zip(inputs.groups, errors, strict=True) if error is None]
        if any(given):
            _, numbers = _numbered([group or f"\0{row}" for row, group in enumerate(given)])
            reading = replace(reading, store=reading.store.with_columns(groups=numbers))
        return reading

    @property
    def samples(self) -> Sequence[Sample]:
        """The inputs that `store` has rows for, in its order."""
        readable = torch.tensor([error is None for error in self.errors]).nonzero()[:, 0]
        places = (readable if self.store.rows is None else readable[self.store.rows]).numpy()
        return _Made(lambda row: self.inputs[places[row]], len(places))

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The path of each input that couldn't be read, and why."""
        return [(self.inputs[place].path, error) for place, error in enumerate(self.errors) if error]

    def using(self, store: Store) -> "Reading":
        """The same reading with some of its rows, or with more columns."""
        return replace(self, store=store)

    def unlabelled(self) -> "Reading":
        return replace(self, labels=(), store=self.store.with_columns(labels=None))


class _Inputs:
    """Samples as columns, which take a tenth of the memory."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.labels: list[str | None] = []
        self.groups: list[str | None] = []
        self._files: list[str | Remote | None] = []

    def extend(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self.paths.append(sample.path)
            self.labels.append(sample.label and sys.intern(str(sample.label)))
            self.groups.append(sample.group and sys.intern(str(sample.group)))
            file = str(sample.data) if isinstance(sample.data, Path) else sample.data
            self._files.append(file if isinstance(sample.data, Place) else None)

    def sample(self, place: int) -> Sample:
        file = self._files[place]
        data = Path(file) if isinstance(file, str) else file
        return Sample(self.paths[place], data, self.labels[place], self.groups[place])


@dataclass(frozen=True)
class _Made(Sequence[Sample]):
    """Each sample is made when it is asked for."""

    make: Callable[[int], Sample]
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        row = range(self.size)[index]
        return list(map(self.make, row)) if isinstance(row, range) else self.make(row)


def _numbered(values: list[str]) -> tuple[tuple[str, ...], Tensor]:
    names = sorted(set(values))
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), torch.tensor([numbers[value] for value in values])

"""A whole set of images after its one pass through the models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.images import Sample, Source
from whyood.models.extractor import Extracted
from whyood.models.signals import Signals
from whyood.models.store import Store

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class Reading:
    """`store` has a row for each readable image, and its `labels` index `labels` here, which are sorted.

    `inputs` has every input in order, without any data but a file's path, and `errors` has an entry for each.
    """

    name: str
    store: Store
    labels: tuple[str, ...] = ()
    inputs: Sequence[Sample] = ()
    errors: Sequence[str | None] = ()
    skipped: Sequence[str] = field(default_factory=list)

    @classmethod
    def collect(cls, source: Source, batches: Iterable[Extracted]) -> "Reading":
        inputs: list[Sample] = []
        errors: list[str | None] = []

        def signals() -> Iterator[Signals]:
            for batch in batches:
                inputs.extend(s if isinstance(s.data, Path) else replace(s, data=None) for s in batch.samples)
                errors.extend(batch.errors)
                yield batch.signals

        reading = cls(source.name, Store.collect(signals()), (), inputs, errors, source.skipped)
        if not inputs:
            raise WhyoodError(f"no images in {source.name}")
        if not len(reading.store):
            raise WhyoodError(f"no image in {source.name} can be read; {inputs[0].path}: {errors[0]}")
        samples = reading.samples
        if any(sample.label for sample in samples):
            labels, numbers = _numbered([sample.label or NO_LABEL for sample in samples])
            reading = replace(reading, labels=labels, store=reading.store.with_columns(labels=numbers))
        if any(sample.group for sample in samples):
            _, numbers = _numbered([sample.group or f"\0{row}" for row, sample in enumerate(samples)])
            reading = replace(reading, store=reading.store.with_columns(groups=numbers))
        return reading

    @property
    def samples(self) -> list[Sample]:
        """The inputs that `store` has rows for, in its order."""
        readable = [sample for sample, error in zip(self.inputs, self.errors, strict=True) if error is None]
        return readable if self.store.rows is None else [readable[row] for row in self.store.rows.tolist()]

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The path of each input that couldn't be read, and why."""
        return [(sample.path, error) for sample, error in zip(self.inputs, self.errors, strict=True) if error]

    def using(self, store: Store) -> "Reading":
        """The same reading with some of its rows, or with more columns."""
        return replace(self, store=store)

    def unlabelled(self) -> "Reading":
        return replace(self, labels=(), store=self.store.with_columns(labels=None))


def _numbered(values: list[str]) -> tuple[tuple[str, ...], Tensor]:
    names = sorted(set(values))
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), torch.tensor([numbers[value] for value in values])

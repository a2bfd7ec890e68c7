"""A whole set of images after its one pass through the models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import torch
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.extraction.input_table import INPUTS, GrowingTable, list_failures, tabulate_inputs
from whyood.extraction.record import Batch
from whyood.images import Source
from whyood.signals.signals import Signals
from whyood.signals.store import Store

NO_LABEL = "(no label)"


@dataclass(frozen=True)
class ImageSet:
    """The signals of a source's readable images, and the table of all its inputs."""

    name: str
    store: Store
    inputs: pa.Table
    """A row of `INPUTS` for every input, in order."""
    labels: tuple[str, ...] = ()
    """The sorted names that the store's `labels` index."""
    skipped: int = 0
    """The files in a folder that are not images."""
    related: str = ""
    """What the members of the store's groups are, in words."""
    in_stretches: bool = False
    """Whether the groups are a few long stretches of recording, each of which holds many different moments."""

    @classmethod
    def collect(cls, source: Source, batches: Iterable[Batch]) -> ImageSet:
        """Keep all the batches of `source`. Raise WhyoodError if none of its images can be read."""
        growing = GrowingTable(INPUTS)

        def take_signals() -> Iterator[Signals]:
            for batch in batches:
                growing.append(tabulate_inputs(batch.records))
                yield batch.signals

        store, inputs = Store.collect(take_signals()), growing.finish()
        if not len(inputs):
            raise WhyoodError(f"no images in {source.name}")
        if not len(store):
            raise WhyoodError(f"no image in {source.name} can be read; {inputs['path'][0]}: {inputs['error'][0]}")
        readable = inputs.filter(inputs["error"].is_null())
        labels, groups = readable["label"].to_pylist(), readable["group"].to_pylist()
        names: tuple[str, ...] = ()
        if any(labels):
            names, numbers = _number_values([label or NO_LABEL for label in labels])
            store = store.with_columns(labels=numbers)
        if any(groups):
            _, numbers = _number_values([group or f"\0{row}" for row, group in enumerate(groups)])
            store = store.with_columns(groups=numbers)
        return cls(source.name, store, inputs, names, len(source.skipped))

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The path of each input that couldn't be read, and why."""
        return list_failures(self.inputs)

    def list_column(self, name: str) -> list[str]:
        """Return a column of `inputs` for the rows of `store`, in its order."""
        column = self.inputs[name].filter(self.inputs["error"].is_null())
        return (column if self.store.rows is None else column.take(self.store.rows.numpy())).to_pylist()

    def with_store(self, store: Store) -> ImageSet:
        """Return the same set with some of its rows, or with more columns."""
        return replace(self, store=store)

    def drop_labels(self) -> ImageSet:
        """Return the same set as if it had no labels."""
        return replace(self, labels=(), store=self.store.with_columns(labels=None))


def _number_values(values: list[str]) -> tuple[tuple[str, ...], Tensor]:
    """Return the distinct values in sorted order, and the position of each value among them."""
    names = sorted(set(values))
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), torch.tensor([numbers[value] for value in values])

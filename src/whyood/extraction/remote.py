"""Running a `Maker` on other machines. They are sent the model and the images' bytes, and need no shared disk."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from whyood.errors import WhyoodError
from whyood.extraction import codec
from whyood.extraction.plan import Item, Maker
from whyood.images import ImageBatch, Sample, Source, stream
from whyood.models.network import Network
from whyood.models.objects import restore_finder
from whyood.models.runtime.devices import name_of, pick_device
from whyood.workers import Workers

T = TypeVar("T", bound=Item)

_Outcome = dict[str, bytes] | str
"""An image's missing values as records, or its error."""


def made_by(workers: Workers, maker: Maker, batches: Iterable[ImageBatch[T]]) -> Iterator[ImageBatch[T]]:
    """Fill in what the items of each batch lack. One that can't be decoded moves to its batch's errors."""
    waiting: deque[ImageBatch[T]] = deque()

    def tasks() -> Iterator[list[Item]]:
        for batch in batches:
            waiting.append(batch)
            task = [Item(i.path, i.data, dict.fromkeys(i.values)) for i in batch.ready if maker.missing(i)]
            for item in batch.ready:
                item.data = None
            yield task

    for outcomes in map(iter, workers.map(_PackedMaker(maker, workers.device), tasks(), workers.device)):
        batch = waiting.popleft()
        places = [place for place, error in enumerate(batch.errors) if error is None]
        for place, item in zip(places, batch.ready, strict=True):
            outcome = next(outcomes) if maker.missing(item) else {}
            if isinstance(outcome, str):
                batch.errors[place] = outcome
            else:
                item.values |= {name: codec.decode(record) for name, record in outcome.items()}
        batch.ready = [item for item in batch.ready if not maker.missing(item)]
        yield batch


class PackedNetwork:
    """All that a worker needs to make the same network, in the same precision, which it does once."""

    def __init__(self, network: Network, device: str) -> None:
        self.module = network.module if network.device.type == "cpu" else copy.deepcopy(network.module).cpu()
        self.fingerprint = network.fingerprint  # settles the precision
        self.preprocess, self.layers, self.dtype, self.device = (
            network.preprocess,
            network.layers,
            network.dtype,
            device,
        )

    @cached_property
    def network(self) -> Network:
        network = Network(
            self.module,
            self.preprocess,
            device=pick_device(self.device),
            dtype=self.dtype,
            head_layer=self.layers.head,
            map_layer=self.layers.map.name if self.layers.map else None,
            headless=self.layers.head is None,
        )
        if not network.gives(self.fingerprint, self.dtype):
            raise WhyoodError("the model gives other outputs on a worker: install the same versions on every node")
        if network.dtype != self.dtype:
            raise WhyoodError(f"a worker can't run the model in {name_of(self.dtype)}: fit with --precision float32")
        return network


class _PackedMaker:
    def __init__(self, maker: Maker, device: str) -> None:
        self.request, self.device, finder = maker.request, device, maker.finder
        self.packed = PackedNetwork(maker.network, device) if maker.network else None
        self.finder = finder.state() if finder and finder.cache_key else finder  # a file's detections go as they are

    @cached_property
    def maker(self) -> Maker:
        finder = restore_finder(self.finder, device=self.device) if isinstance(self.finder, dict) else self.finder
        return Maker(self.packed.network if self.packed else None, finder, self.request)

    def __call__(self, items: list[Item]) -> list[_Outcome]:
        maker = self.maker
        missing = [maker.missing(item) for item in items]
        errors: list[str | None] = []

        def decoded(sample: Sample) -> Item:
            maker.decode(sample.data)
            return sample.data

        for batch in stream(Source.of("", [Sample(item.path, item) for item in items]), decoded, len(items)):
            maker.run(batch.ready)
            errors += batch.errors
        return [
            error or {name: codec.encode(item.values[name]) for name in names}
            for item, names, error in zip(items, missing, errors, strict=True)
        ]

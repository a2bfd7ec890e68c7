"""Running a `Maker` on other machines. They are sent the model and the images' bytes, and need no shared disk."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeVar

from whyood.errors import WhyoodError
from whyood.images import ImageBatch, Sample, Source, stream
from whyood.models import records
from whyood.models.maker import Item, Maker
from whyood.models.network import Network
from whyood.models.objects import restore_finder
from whyood.models.runtime import pick_device
from whyood.workers import Workers

I = TypeVar("I", bound=Item)  # noqa: E741

_Outcome = dict[str, bytes] | str
"""An image's missing values as records, or its error."""


def made_by(workers: Workers, device: str, maker: Maker, batches: Iterable[ImageBatch[I]]) -> Iterator[ImageBatch[I]]:
    """Fill in what the items of each batch lack. One that can't be decoded moves to its batch's errors."""
    waiting: deque[ImageBatch[I]] = deque()

    def tasks() -> Iterator[list[Item]]:
        for batch in batches:
            waiting.append(batch)
            task = [Item(i.path, i.data, dict.fromkeys(i.values)) for i in batch.ready if maker.missing(i)]
            for item in batch.ready:
                item.data = None
            yield task

    for outcomes in map(iter, workers.map(_Packed(maker, device), tasks(), device)):
        batch = waiting.popleft()
        places = [place for place, error in enumerate(batch.errors) if error is None]
        for place, item in zip(places, batch.ready, strict=True):
            outcome = next(outcomes) if maker.missing(item) else {}
            if isinstance(outcome, str):
                batch.errors[place] = outcome
            else:
                item.values |= {name: records.decode(record) for name, record in outcome.items()}
        batch.ready = [item for item in batch.ready if not maker.missing(item)]
        yield batch


class _Packed:
    """All that a worker needs to make the same `Maker`, which it does once."""

    def __init__(self, maker: Maker, device: str) -> None:
        self.request, self.device, self.network = maker.request, device, None
        if network := maker.network:
            module = network.module if network.device.type == "cpu" else copy.deepcopy(network.module).cpu()
            self.network = module, network.preprocess, network.fingerprint, network.dtype, network.layers
        finder = maker.finder
        self.finder = finder.state() if finder and finder.cache_key else finder  # a file's detections go as they are

    @cached_property
    def maker(self) -> Maker:
        network = None
        if self.network:
            module, preprocess, fingerprint, dtype, layers = self.network
            named = {"head_layer": layers.head, "map_layer": layers.map and layers.map.name}
            device = pick_device(self.device)
            network = Network(module, preprocess, device=device, dtype=dtype, headless=not layers.head, **named)
            if not network.gives(fingerprint, dtype):
                raise WhyoodError("the model gives other outputs on a worker: install the same versions on every node")
        finder = restore_finder(self.finder, device=self.device) if isinstance(self.finder, dict) else self.finder
        return Maker(network, finder, self.request)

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
            error or {name: records.encode(item.values[name]) for name in names}
            for item, names, error in zip(items, missing, errors, strict=True)
        ]

"""Computing records on other machines. They are sent the models and the images' bytes, and need no shared disk."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from whyood.errors import WhyoodError
from whyood.extraction import codec
from whyood.extraction.plan import ExtractionPlan
from whyood.extraction.record import Record, select_readable
from whyood.images import Sample
from whyood.models.network import Network
from whyood.models.objects import restore_finder
from whyood.models.runtime.precision import format_dtype, pick_hardware
from whyood.workers import Workers

_Outcome = list[bytes] | str
"""A record's missing outputs, encoded; or its error."""


def compute_remotely(workers: Workers, plan: ExtractionPlan, batches: Iterable[list[Record]]) -> Iterator[list[Record]]:
    """Yield each batch of records that have been read, once the workers have filled in what it lacks."""
    waiting: deque[tuple[list[Record], list[Record]]] = deque()

    def make_tasks() -> Iterator[list[Record]]:
        for records in batches:
            unfinished = [record for record in select_readable(records) if record.missing]
            task = [Record(Sample(r.sample.path, None), missing=r.missing, content=r.content) for r in unfinished]
            for record in records:
                record.content = None
            waiting.append((records, unfinished))
            yield task

    for outcomes in workers.map(_PackedPlan(plan, workers.device), make_tasks(), workers.device):
        records, unfinished = waiting.popleft()
        for record, outcome in zip(unfinished, outcomes, strict=True):
            if isinstance(outcome, str):
                record.error = outcome
            else:
                for output, encoded in zip(record.missing, outcome, strict=True):
                    record.set(output, codec.decode(encoded))
        yield records


class PackedNetwork:
    """All that a worker needs to make the same network, in the same precision."""

    def __init__(self, network: Network, device: str) -> None:
        self._module = network.module if network.device.type == "cpu" else copy.deepcopy(network.module).cpu()
        self._preprocess, self._layers = network.preprocess, network.layers
        self._fingerprint, self._dtype, self._device = network.fingerprint, network.dtype, device
        self._key = network.key
        self._network: Network | None = None

    def unpack(self) -> Network:
        """Return the network, which is made and checked at the first call."""
        if self._network is None:
            network = Network(
                self._module,
                self._preprocess,
                device=pick_hardware(self._device, format_dtype(self._dtype))[0],
                dtype=self._dtype,
                key=self._key,
                head_layer=self._layers.head,
                map_layer=self._layers.map.name if self._layers.map else None,
                headless=self._layers.head is None,
            )
            if not network.matches_fingerprint(self._fingerprint, self._dtype):
                raise WhyoodError("the model gives other outputs on a worker: install the same versions on every node")
            if network.dtype != self._dtype:
                precision = format_dtype(self._dtype)
                raise WhyoodError(f"a worker can't run the model in {precision}: fit with --precision float32")
            self._network = network
        return self._network


class _PackedPlan:
    """A plan as a worker is sent it. Calling it computes one task."""

    def __init__(self, plan: ExtractionPlan, device: str) -> None:
        self._device = device
        self._network = PackedNetwork(plan.network, device) if plan.network else None
        # A model is opened again from its state, and a file's detections go as they are.
        self._finder_state = plan.finder.state() if plan.finder and plan.finder.cache_key else None
        self._plan = replace(plan, network=None, finder=None if self._finder_state else plan.finder)

    def __call__(self, records: list[Record]) -> list[_Outcome]:
        self._open_models()
        self._plan.complete(records)
        return [record.error or [codec.encode(record.get(output)) for output in record.missing] for record in records]

    def _open_models(self) -> None:
        if self._network and not self._plan.network:
            network = self._network.unpack()
            network.prepare(None)
            self._plan = replace(self._plan, network=network)
        if self._finder_state and not self._plan.finder:
            self._plan = replace(self._plan, finder=restore_finder(self._finder_state, device=self._device))

"""From a source of images to `Signals`: what the cache lacks is made, here or on a cluster, and then cached."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from whyood import progress
from whyood.extraction import codec
from whyood.extraction.cache import Cache
from whyood.extraction.plan import Finish, Item, Maker, Request, Transform
from whyood.extraction.remote import made_by
from whyood.images import ImageBatch, Picture, Sample, Source, decode, stream
from whyood.images.decoding.decode import contents
from whyood.images.locations import Place
from whyood.images.sample import Preprocessed
from whyood.models.backbone import Backbone
from whyood.signals.detections import ObjectFinder
from whyood.signals.signals import Need, Signals
from whyood.workers import Workers

__all__ = ["Extracted", "Extractor", "Finish", "Request", "Transform"]

# Raise this when decoding or a record's layout changes, so that older entries are not read.
_CACHE_VERSION = 1
_FEW = 8  # images; for fewer, a write to disk or a trip to a cluster costs too large a share
_BATCH = 32
_BATCH_FOR_GPUS = 256


@dataclass
class Extracted:
    """Consecutive inputs, each with its error or None. `signals` has a row for each input without an error.

    The `data` of such a sample is fit to be decoded again, and small.
    """

    samples: list[Sample]
    errors: list[str | None]
    signals: Signals

    @property
    def readable(self) -> list[Sample]:
        return [sample for sample, error in zip(self.samples, self.errors, strict=True) if error is None]


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone | None
    finder: ObjectFinder | None = None
    cache: bool = True
    workers: Workers | None = None

    def run(self, source: Source, request: Request) -> Iterator[Extracted]:
        network = self.backbone.network if self.backbone else None
        maker = Maker(network, self.finder if Need.OBJECTS in request.needs else None, request)
        many = source.total is None or source.total >= _FEW
        with ExitStack() as stack:
            job = _Job(maker)
            if self.cache and many and not request.changes:
                job = _Job(maker, self._keys(maker), stack.enter_context(closing(Cache())))
            advance = stack.enter_context(progress.task(f"Reading {source.name}", source.total))
            if self.workers and many:
                read = stream(source, job.read, _BATCH if self.workers.device == "cpu" else _BATCH_FOR_GPUS)
                batches = made_by(self.workers, maker, read)
            else:
                batches = job.made(stream(source, job.decoded, max(_BATCH, network.appetite if network else 0)))
            for batch in batches:
                yield job.finish(batch)
                advance(len(batch.samples))

    def _keys(self, maker: Maker) -> dict[str, bytes]:
        """For each value that can be cached, all that it depends on besides the image."""
        origins: dict[str, Any] = dict.fromkeys(("digests", "sketches", "thumbnails"), "decoder")
        if self.backbone:
            origins |= dict.fromkeys(("features", "maps"), self.backbone.cache_key)
            origins |= {f"tap {t.key}": (self.backbone.cache_key, t.layers) for t in maker.request.taps if t.cached}
        origins["objects"] = maker.finder and maker.finder.cache_key
        return {n: repr((_CACHE_VERSION, maker.side, n, origins[n])).encode() for n in maker.names if origins.get(n)}


@dataclass
class _Read(Item):
    again: Any = None
    """What to decode for an explanation."""
    unsaved: dict[str, bytes] = field(default_factory=dict)
    """The cache keys of the values that the cache lacks."""


@dataclass
class _Job:
    """`read` and `decoded` work on one image, in a thread."""

    maker: Maker
    keys: dict[str, bytes] = field(default_factory=dict)
    cache: Cache | None = None

    def read(self, sample: Sample) -> _Read:
        """With the file's bytes, and whatever the cache holds for them."""
        item = _Read(sample.path, sample.data, again=sample.data)
        if not isinstance(item.data, Preprocessed):
            item.data, content = contents(item.data, self.maker.side)
            if self.cache:
                keys = {name: hashlib.sha256(content + key).digest()[:16] for name, key in self.keys.items()}
                found = self.cache.get(list(keys.values()))
                item.values = {name: codec.decode(found[key]) for name, key in keys.items() if key in found}
                item.unsaved = {name: key for name, key in keys.items() if key not in found}
        if isinstance(item.data, Picture):
            item.again = item.data
        return item

    def decoded(self, sample: Sample) -> _Read:
        if self.cache:
            item = self.read(sample)
        else:
            data = sample.data
            data = data if isinstance(data, Place | bytes | Preprocessed) else decode(data, self.maker.side)
            item = _Read(sample.path, data, again=data)
        self.maker.decode(item)
        return item

    def made(self, batches: Iterable[ImageBatch[_Read]]) -> Iterator[ImageBatch[_Read]]:
        """The models work on one batch while the caller caches and scores the one before."""

        def run(batch: ImageBatch[_Read]) -> ImageBatch[_Read]:
            self.maker.run(batch.ready)
            return batch

        batches = iter(batches)
        first = list(islice(batches, 2))
        if len(first) < 2:  # not worth a thread
            yield from map(run, first)
            return
        with ThreadPoolExecutor(1, "whyood-batch") as pool:
            running = pool.submit(run, first.pop(0))
            for batch in chain([first.pop()], batches):
                done, running = running.result(), pool.submit(run, batch)
                yield done
            yield running.result()

    def finish(self, batch: ImageBatch[_Read]) -> Extracted:
        if self.cache:
            self.cache.put([(key, codec.encode(i.values[n])) for i in batch.ready for n, key in i.unsaved.items()])
        places = [place for place, error in enumerate(batch.errors) if error is None]
        signals = self.maker.stacked(batch.ready)
        finite = signals.finite_rows()
        for place, item, usable in zip(places, batch.ready, finite.tolist(), strict=True):
            batch.samples[place].data = item.again
            if not usable:
                batch.errors[place] = "the model's output for this image is not finite"
        return Extracted(batch.samples, batch.errors, signals if finite.all() else signals[finite.nonzero()[:, 0]])

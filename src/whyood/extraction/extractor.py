"""Carrying out a plan on a source of images: with threads, with the cache, and on a cluster if there is one."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from whyood import progress
from whyood.extraction import codec
from whyood.extraction.cache import Cache
from whyood.extraction.plan import ExtractionPlan
from whyood.extraction.record import Batch, Output, Record, select_readable
from whyood.extraction.remote import compute_remotely
from whyood.images import Sample, Source
from whyood.images.decoding.decode import hash_pixels
from whyood.images.prefetch import prefetch
from whyood.models.opening import Models

# Raise this when decoding or a record's layout changes, so that older entries are not read.
_CACHE_VERSION = 3
_FEW = 8  # images; for fewer, a write to disk or a trip to a cluster costs too large a share
_BATCH = 32
_BATCH_FOR_GPUS = 256


@dataclass(frozen=True)
class Extractor:
    """Carries out a `plan` whose network and finder are those of `models`."""

    plan: ExtractionPlan
    models: Models

    def run(self, source: Source) -> Iterator[Batch]:
        """Yield every input of `source` in order. Only what the cache lacks is computed."""
        plan, workers = self.plan, self.models.workers
        many = source.total is None or source.total >= _FEW
        with ExitStack() as stack:
            cache = None
            if self.models.options.cache and many and not plan.change:
                cache = _RecordCache(stack.enter_context(closing(Cache())), self._list_cache_keys())
            advance = stack.enter_context(progress.task(f"Reading {source.name}", source.total))
            if workers and many:
                size = _BATCH if workers.device == "cpu" else _BATCH_FOR_GPUS
                batches = compute_remotely(workers, plan, prefetch(source, partial(self._read, cache), size))
            elif source.total == 1:  # not worth a thread
                batches = self._compute([[self._prepare(cache, sample) for sample in source]])
            else:
                size = max(_BATCH, plan.network.images_per_call if plan.network else 0)
                prepared = prefetch(source, partial(self._prepare, cache), size)
                batches = self._compute(self._tell_network(prepared, source.total))
            for records in batches:
                if cache:
                    cache.save(select_readable(records))
                yield plan.stack(records)
                advance(len(records))

    def _read(self, cache: _RecordCache | None, sample: Sample) -> Record:
        record = Record(sample)
        self.plan.read(record)
        if cache and record.error is None:
            cache.fill(record)
        return record

    def _prepare(self, cache: _RecordCache | None, sample: Sample) -> Record:
        record = self._read(cache, sample)
        self.plan.prepare(record)
        return record

    def _tell_network(self, batches: Iterable[list[Record]], total: int | None) -> Iterator[list[Record]]:
        """Pass the batches on, telling the network how many images are left whenever the cache lacks some."""
        for records in batches:
            if self.plan.network and any(record.features is None for record in select_readable(records)):
                self.plan.network.prepare(total)
            total = total and total - len(records)
            yield records

    def _compute(self, batches: Iterable[list[Record]]) -> Iterator[list[Record]]:
        """Run the models on one batch while the caller caches and scores the one before."""

        def compute(records: list[Record]) -> list[Record]:
            self.plan.compute(records)
            return records

        batches = iter(batches)
        first = list(islice(batches, 2))
        # Some detectors run the model as they score, and torch aborts if two threads use MPS at once.
        if len(first) < 2 or (self.plan.network and self.plan.network.device.type == "mps"):
            yield from map(compute, chain(first, batches))
            return
        with ThreadPoolExecutor(1, "whyood-batch") as pool:
            running = pool.submit(compute, first.pop(0))
            for records in chain([first.pop()], batches):
                done, running = running.result(), pool.submit(compute, records)
                yield done
            yield running.result()

    def _list_cache_keys(self) -> dict[Output, bytes]:
        """For each output that can be cached, list all that it depends on besides the image."""
        plan, rules, backbone = self.plan, self.plan.rules, self.models.backbone
        makers: dict[Output, object] = {Output(field): "decoder" for field in ("digest", "size", "grey16")}
        makers[Output("thumbnail")] = ("decoder", plan.thumbnail_side) if rules.zoom else "decoder"
        if backbone:
            makers |= {Output(field): backbone.cache_key for field in ("features", "map")}
            for tap in filter(lambda tap: tap.cached, plan.taps):
                makers[Output("taps", tap.key)] = (backbone.cache_key, tap.layers, *[rules.zoom] * tap.zoomed)
        if plan.finder and plan.finder.cache_key:
            makers[Output("objects")] = plan.finder.cache_key
        roi = [rules.roi.key] if rules.roi else []
        return {
            output: repr(
                (_CACHE_VERSION, *output, plan.get_side(output.field), rules.rendering, makers[output], *roi)
            ).encode()
            for output in plan.outputs
            if output in makers
        }


@dataclass(frozen=True)
class _RecordCache:
    """The cache, for the outputs that have `keys`. An entry's key is a hash of one of these and the image's content."""

    cache: Cache
    keys: dict[Output, bytes]

    def fill(self, record: Record) -> None:
        """Give a record that has been read whatever the cache holds for it."""
        if isinstance(record.content, bytes):
            record.content_hash = hashlib.sha256(record.content).digest()
        elif isinstance(record.content, dict):
            largest = record.content[max(record.content)]
            record.content_hash = repr((hash_pixels(largest.image), largest.size)).encode()
        keys = self._make_keys(record)
        found = self.cache.get(list(keys.values())) if keys else {}
        for output, key in keys.items():
            if value := _strip_checksum(key, found.get(key)):
                record.set(output, codec.decode(value))
                record.missing.remove(output)

    def save(self, records: list[Record]) -> None:
        """Keep the outputs that were missing."""
        entries = []
        for record in records:
            for output, key in self._make_keys(record).items():
                entries.append((key, _add_checksum(key, codec.encode(record.get(output)))))
        self.cache.put(entries)

    def _make_keys(self, record: Record) -> dict[Output, bytes]:
        """Make the keys of a record's missing outputs. A preprocessed tensor has no hash, and gets none."""
        cacheable = [output for output in record.missing if output in self.keys] if record.content_hash else []
        return {output: hashlib.sha256(record.content_hash + self.keys[output]).digest()[:16] for output in cacheable}


def _add_checksum(key: bytes, value: bytes) -> bytes:
    """Append a CRC of the key and the value, since SQLite notices no damage inside a value."""
    return value + zlib.crc32(value, zlib.crc32(key)).to_bytes(4)


def _strip_checksum(key: bytes, stored: object) -> bytes | None:
    """Return the value, or None if it is missing or damaged. It is then computed and stored again."""
    return stored[:-4] if isinstance(stored, bytes) and _add_checksum(key, stored[:-4]) == stored else None

"""Decoding in threads, ahead of whoever uses the batches."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

from whyood.errors import ImageError
from whyood.images.sample import Sample, Source

T = TypeVar("T")

_WORKERS = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@dataclass
class ImageBatch(Generic[T]):
    """Consecutive inputs. `errors` has an entry for each; `ready` one for each whose error is None."""

    samples: list[Sample]
    errors: list[str | None]
    ready: list[T]


def stream(source: Source, prepare: Callable[[Sample], T], batch_size: int) -> Iterator[ImageBatch[T]]:
    """Apply `prepare` to each sample in order, one batch ahead. An ImageError fails that sample alone."""

    def attempt(sample: Sample) -> tuple[Sample, T | ImageError]:
        try:
            outcome: T | ImageError = prepare(sample)
        except ImageError as error:
            outcome = ImageError(str(error))  # without the traceback, which holds the pixels
        return replace(sample, data=None), outcome

    if source.total == 1:  # not worth a thread
        yield _batch([attempt(sample) for sample in source])
        return
    # A thread takes several samples at once: for small images, a task costs as much as the decoding.
    samples, share = iter(source), max(1, batch_size // (2 * _WORKERS))
    pool = ThreadPoolExecutor(_WORKERS, "whyood-decode")

    def begin() -> list[Future[list[tuple[Sample, T | ImageError]]]]:
        batch = islice(samples, batch_size)
        return [pool.submit(list, map(attempt, part)) for part in iter(lambda: list(islice(batch, share)), [])]

    try:
        ahead = begin()
        while current := ahead:
            ahead = begin()
            yield _batch([outcome for part in current for outcome in part.result()])
    finally:
        pool.shutdown(cancel_futures=True)


def _batch(outcomes: list[tuple[Sample, T | ImageError]]) -> ImageBatch[T]:
    return ImageBatch(
        [sample for sample, _ in outcomes],
        [str(outcome) if isinstance(outcome, ImageError) else None for _, outcome in outcomes],
        [outcome for _, outcome in outcomes if not isinstance(outcome, ImageError)],
    )

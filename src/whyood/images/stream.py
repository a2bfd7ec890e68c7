"""Decoding in threads, ahead of whoever uses the batches."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

from whyood.errors import ImageError
from whyood.images.sample import Sample, Source

T = TypeVar("T")

_WORKERS = min(16, os.cpu_count() or 1)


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
    samples = iter(source)
    pending: deque[Future[tuple[Sample, T | ImageError]]] = deque()
    pool = ThreadPoolExecutor(_WORKERS, "whyood-decode")
    try:
        while True:
            pending.extend(pool.submit(attempt, s) for s in islice(samples, 2 * batch_size - len(pending)))
            if not pending:
                return
            yield _batch([pending.popleft().result() for _ in range(min(batch_size, len(pending)))])
    finally:
        pool.shutdown(cancel_futures=True)


def _batch(outcomes: list[tuple[Sample, T | ImageError]]) -> ImageBatch[T]:
    return ImageBatch(
        [sample for sample, _ in outcomes],
        [str(outcome) if isinstance(outcome, ImageError) else None for _, outcome in outcomes],
        [outcome for _, outcome in outcomes if not isinstance(outcome, ImageError)],
    )

"""Preparing items in threads, ahead of whoever uses them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from whyood.cores import count_cores

_MOST_THREADS = 16


def prefetch[T, R](items: Iterable[T], prepare: Callable[[T], R], batch_size: int) -> Iterator[list[R]]:
    """Yield `prepare(item)` for each item in order, in batches, working one batch ahead."""
    remaining, threads = iter(items), min(_MOST_THREADS, count_cores())
    # A thread takes several items at once: for small images, a task costs as much as the decoding.
    share = max(1, batch_size // (2 * threads))
    pool = ThreadPoolExecutor(threads, "whyood-decode")

    def start_batch() -> list[Future[list[R]]]:
        batch, tasks = islice(remaining, batch_size), []
        while part := list(islice(batch, share)):
            tasks.append(pool.submit(lambda items: [prepare(item) for item in items], part))
        return tasks

    try:
        ahead = start_batch()
        while current := ahead:
            ahead = start_batch()
            yield [result for task in current for result in task.result()]
    finally:
        pool.shutdown(cancel_futures=True)

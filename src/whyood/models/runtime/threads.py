"""Sharing a processor's cores between images, and keeping a GPU fed."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from whyood.cores import count_cores


def count_torch_cores() -> int:
    """Return how many cores torch should use in this thread. Its own count ignores a container's quota."""
    return min(torch.get_num_threads(), count_cores())


@contextmanager
def keep_to_quota() -> Iterator[None]:
    """Hold torch to `count_torch_cores` inside the block."""
    before, allowed = torch.get_num_threads(), count_torch_cores()
    if allowed == before:
        yield
        return
    torch.set_num_threads(allowed)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class CorePool:
    """Threads that each run a model on a core of their own. They start when first needed, and end with the pool.

    No core then waits for another after every layer, as they do when all share one item, and an image's
    activations stay in one core's cache.
    """

    def __init__(self) -> None:
        self._pools: dict[tuple[int, int], ThreadPoolExecutor] = {}

    def map[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `work(item)` for each item. A few items on many cores are run in turn, each on all the cores."""
        cores = count_torch_cores()
        if cores == 1 or 2 * len(items) <= cores:
            return [work(item) for item in items]
        key = (os.getpid(), cores)  # a forked process has none of the threads
        if key not in self._pools:
            self._pools[key] = _start_threads(cores)
        return list(self._pools[key].map(work, items))


def _start_threads(workers: int) -> ThreadPoolExecutor:
    """Start threads in which torch takes one core. OpenMP keeps a count of cores for each thread."""
    before = torch.get_num_threads()
    pool, all_started = ThreadPoolExecutor(workers, "whyood-model"), threading.Barrier(workers)

    def limit_cores(_: int) -> None:
        torch.get_num_threads()  # torch sets a new thread's count when it is first asked
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(limit_cores, range(workers)))
    torch.set_num_threads(before)  # torch gives later threads the last count that was set
    return pool


def upload_chunks(chunks: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Each chunk on `device`. With CUDA it is copied from pinned memory while the one before is being computed."""
    if device.type != "cuda" or not chunks[0].is_cpu:
        yield from (chunk.to(device) for chunk in chunks)
        return
    copying, computing = _get_copy_stream(device), torch.cuda.current_stream(device)
    for chunk in chunks:
        with torch.cuda.stream(copying):
            arrived = chunk.pin_memory().to(device, non_blocking=True)
        computing.wait_stream(copying)
        arrived.record_stream(computing)
        yield arrived


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

"""Sharing a processor's cores between images, and keeping a GPU fed."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16  # past this they would queue for the interpreter, so each gets several cores


def count_model_threads() -> int:
    """Return how many threads run a model side by side."""
    threads = torch.get_num_threads()
    cores_each = math.ceil(threads / _MOST_THREADS)
    return threads // cores_each


class CorePool:
    """Threads that each run torch on a core of their own. They start when first needed, and end with the pool.

    No core then waits for another after every layer, as they do when all share one item, and an image's
    activations stay in one core's cache.
    """

    def __init__(self) -> None:
        self._pools: dict[tuple[int, int], ThreadPoolExecutor] = {}

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `work(item)` for each item. A few items on many cores are run in turn, each on all the cores."""
        workers, cores = count_model_threads(), torch.get_num_threads()
        if workers == 1 or 2 * len(items) <= workers:
            return [work(item) for item in items]
        key = (os.getpid(), cores)  # a forked process has none of the threads
        if key not in self._pools:
            self._pools[key] = _start_threads(workers, cores)
        return list(self._pools[key].map(work, items))


def _start_threads(workers: int, cores: int) -> ThreadPoolExecutor:
    """Start threads that share out `cores`. OpenMP keeps a count of cores for each thread."""
    pool, all_started = ThreadPoolExecutor(workers, "whyood-model"), threading.Barrier(workers)

    def limit_cores(_: int) -> None:
        torch.get_num_threads()  # torch sets a new thread's count when it is first asked
        torch.set_num_threads(cores // workers)
        all_started.wait()

    list(pool.map(limit_cores, range(workers)))
    torch.set_num_threads(cores)  # torch gives later threads the last count that was set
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

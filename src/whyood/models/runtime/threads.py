"""Sharing a processor's cores between images, and keeping a GPU fed."""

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

_MOST_LANES = 16  # past this they would queue for the interpreter, so each gets several cores


def lane_count() -> int:
    threads = torch.get_num_threads()
    return threads // -(-threads // _MOST_LANES)


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Give each item a core of its own.

    No core then waits for another after every layer, as they do when all share one item, and an image's
    activations stay in one core's cache. A few items on many cores are still shared out.
    """
    lanes = lane_count()
    if lanes == 1 or 2 * len(items) <= lanes:
        return [work(item) for item in items]
    return list(_pool(lanes, torch.get_num_threads()).map(work, items))


@cache
def _pool(lanes: int, threads: int) -> ThreadPoolExecutor:
    """OpenMP keeps a thread count for each thread. Torch also keeps the last one set, which is put back."""
    pool, together = ThreadPoolExecutor(lanes, "whyood-model"), threading.Barrier(lanes)

    def narrow(_: int) -> None:
        torch.get_num_threads()  # torch sets a new thread's count when it is first asked
        torch.set_num_threads(threads // lanes)
        together.wait()

    list(pool.map(narrow, range(lanes)))
    torch.set_num_threads(threads)
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def uploaded(chunks: Sequence[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Each chunk on `device`. With CUDA it is copied from pinned memory while the one before is being computed."""
    if device.type != "cuda" or not chunks[0].is_cpu:
        yield from (chunk.to(device) for chunk in chunks)
        return
    copying, computing = _copy_stream(device), torch.cuda.current_stream(device)
    for chunk in chunks:
        with torch.cuda.stream(copying):
            arrived = chunk.pin_memory().to(device, non_blocking=True)
        computing.wait_stream(copying)
        arrived.record_stream(computing)
        yield arrived


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)

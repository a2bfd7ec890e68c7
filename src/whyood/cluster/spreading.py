"""A stream of tasks, run as a series of Ray Datasets.

A Dataset holds all its input from the start, and ours may be larger than the cluster's memory. So tasks go in
windows, and the next window runs while the last tasks of one are still finishing.
"""

import hashlib
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import ray
import ray.data
from ray import cloudpickle

from whyood.cluster.shipping import packed
from whyood.errors import UsageError, WhyoodError, first_line

T = TypeVar("T")
R = TypeVar("R")

_TASKS_EACH = 16
_MOST_TASKS = 1024  # two windows' results are in memory at once

_Rows = list[dict[str, Any]]
_kept: dict[bytes, Callable[[Any], Any]] = {}
"""In a worker: the latest work, with the models that it has opened."""


@dataclass(frozen=True)
class RayWorkers:
    device: str = "cpu"

    def using(self, device: str) -> "RayWorkers":
        kind, has_gpus = str(device).partition(":")[0], ray.cluster_resources().get("GPU", 0) >= 1
        if kind == "cuda" and not has_gpus:
            raise UsageError("the Ray cluster has no GPU: leave --device out")
        return RayWorkers("cuda" if has_gpus and kind != "cpu" else "cpu")

    def map(self, work: Callable[[T], R], tasks: Iterable[T], device: str = "cpu") -> Iterator[R]:
        running: deque[tuple[list[Any], Future[_Rows]]] = deque()
        shipped = None
        for results, sent in _windows(tasks, device):
            if sent and shipped is None:
                content = packed(work)
                shipped = hashlib.sha256(content).digest(), ray.put(content)
            running.append((results, _started(shipped, sent, device)))
            if len(running) > 1:
                yield from _finished(*running.popleft())
        while running:
            yield from _finished(*running.popleft())


def _resources(device: str) -> dict[str, Any]:
    """A GPU comes with its share of the cores, for decoding. Ray would restart a GPU's worker after every task."""
    if device == "cpu":
        return {"num_cpus": 1}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    return {"num_gpus": 1, "num_cpus": min(node.get("CPU", 0) // node["GPU"] for node in nodes), "max_calls": 0}


def _windows(tasks: Iterable[Any], device: str) -> Iterator[tuple[list[Any], dict[int, Any]]]:
    """A place for each result, which an empty task fills itself, and the other tasks in Ray's store by place."""
    here = ray.get_runtime_context().get_node_id()
    room = next(node["Resources"]["object_store_memory"] for node in ray.nodes() if node["NodeID"] == here) / 3
    tasks = iter(tasks)
    while True:
        slots = int(ray.cluster_resources().get("CPU" if device == "cpu" else "GPU", 1))  # a cluster can grow
        results: list[Any] = []
        sent, size = {}, 0
        for place, task in enumerate(islice(tasks, min(_TASKS_EACH * max(1, slots), _MOST_TASKS))):
            results.append(None if task else task)
            if task:
                sent[place] = ray.put(content := pickle.dumps(task))
                if (size := size + len(content)) >= room:
                    break
        if not results:
            return
        yield results, sent


def _started(shipped: Any, sent: dict[int, Any], device: str) -> Future[_Rows]:
    """In a daemon thread, so that an interrupted run doesn't wait for the window."""
    future: Future[_Rows] = Future()
    if not sent:
        future.set_result([])
        return future
    with _as_our_error():
        places = ray.data.from_items([{"place": place} for place in sent], override_num_blocks=len(sent))
        places.context.enable_progress_bars = places.context.print_on_execution_start = False
        dataset = places.map(partial(_perform, shipped, sent), **_resources(device))

    def run() -> None:
        try:
            future.set_result(dataset.take_all())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="whyood-ray", daemon=True).start()
    return future


def _finished(results: list[Any], future: Future[_Rows]) -> list[Any]:
    with _as_our_error():
        rows = future.result()
    for row in rows:
        results[row["place"]] = result = pickle.loads(row["result"])
        if isinstance(result, WhyoodError):
            raise result
    return results


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise WhyoodError(f"the Ray cluster failed: {type(cause).__name__}: {first_line(cause)}") from error


def _perform(shipped: tuple[bytes, Any], sent: dict[int, Any], row: dict[str, Any]) -> dict[str, Any]:
    """In a worker. An error comes back as the result, so that it reaches the user as one line."""
    key, work = shipped
    try:
        if key not in _kept:
            _kept.clear()
            _kept[key] = cloudpickle.loads(ray.get(work))
        result = _kept[key](pickle.loads(ray.get(sent[row["place"]])))
    except WhyoodError as error:
        result = error
    except ray.exceptions.RayError:
        raise
    except Exception as error:  # from the user's own model, or a library that the node lacks
        result = WhyoodError(f"a Ray worker failed: {type(error).__name__}: {first_line(error)}")
    return {"place": row["place"], "result": pickle.dumps(result)}

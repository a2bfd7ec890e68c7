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
from functools import partial
from typing import Any, TypeVar

import ray
import ray.data
from ray import cloudpickle

from whyood.cluster.shipping import packed
from whyood.errors import UsageError, WhyoodError, first_line

T = TypeVar("T")
R = TypeVar("R")

_TASKS_EACH = 16
_WINDOW_BYTES = 256 << 20
_RETRIES = 8  # for a task whose worker dies; Ray's default never gives up on one that kills every worker

_kept: dict[str, Callable[[Any], Any]] = {}
"""In a worker: the latest work, with the models that it has opened."""


class RayWorkers:
    def device(self, asked: str) -> str:
        kind, has_gpus = str(asked).partition(":")[0], ray.cluster_resources().get("GPU", 0) >= 1
        if kind == "cuda" and not has_gpus:
            raise UsageError("the Ray cluster has no GPU: leave --device out")
        return "cuda" if has_gpus and kind != "cpu" else "cpu"

    def map(self, work: Callable[[T], R], tasks: Iterable[T], device: str = "cpu") -> Iterator[R]:
        resources = _resources(device)
        slots = ray.cluster_resources().get("CPU" if device == "cpu" else "GPU", 1)
        running: deque[tuple[list[Any], Future[list[dict[str, Any]]]]] = deque()
        perform = None
        for results, rows in _windows(tasks, _TASKS_EACH * max(1, int(slots))):
            if rows and perform is None:
                shipped = packed(work)
                perform = partial(_perform, hashlib.sha256(shipped).hexdigest(), [ray.put(shipped)])
            running.append((results, _started(rows, perform, resources)))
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


def _windows(tasks: Iterable[Any], most: int) -> Iterator[tuple[list[Any], list[dict[str, Any]]]]:
    """A place for each result, which an empty task fills itself, and a row for each task to send."""
    results: list[Any] = []
    rows, size = [], 0
    for task in tasks:
        if task:
            rows.append({"place": len(results), "task": (sent := pickle.dumps(task))})
            size += len(sent)
        results.append(None if task else task)
        if len(results) == most or size >= _WINDOW_BYTES:
            yield results, rows
            results, rows, size = [], [], 0
    yield results, rows


def _started(rows: list[dict[str, Any]], perform: Any, resources: dict[str, Any]) -> Future[list[dict[str, Any]]]:
    """In a daemon thread, so that an interrupted run doesn't wait for the window."""
    future: Future[list[dict[str, Any]]] = Future()
    if not rows:
        future.set_result([])
        return future
    with _as_our_error():
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        dataset = dataset.map(perform, max_retries=_RETRIES, **resources)

    def run() -> None:
        try:
            future.set_result(dataset.take_all())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="whyood-ray", daemon=True).start()
    return future


def _finished(results: list[Any], future: Future[list[dict[str, Any]]]) -> list[Any]:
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


def _perform(key: str, shipped: list[Any], row: dict[str, Any]) -> dict[str, Any]:
    """In a worker. An error comes back as the result, so that it reaches the user as one line."""
    try:
        if key not in _kept:
            _kept.clear()
            _kept[key] = cloudpickle.loads(ray.get(shipped[0]))
        result = _kept[key](pickle.loads(row["task"]))
    except WhyoodError as error:
        result = error
    except ray.exceptions.RayError:
        raise
    except Exception as error:  # from the user's own model, or a library that the node lacks
        result = WhyoodError(f"a Ray worker failed: {type(error).__name__}: {first_line(error)}")
    return {"place": row["place"], "result": pickle.dumps(result)}

"""Running a stream of tasks as Ray tasks, with a bounded number under way."""

import hashlib
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from whyood.cluster.shipping import pack_work
from whyood.errors import UsageError, WhyoodError, first_line

_TASKS_EACH = 8  # under way for each core or GPU
_MOST_TASKS = 2048

_latest_work: dict[bytes, Callable[[Any], Any]] = {}
"""In a worker process: the latest work by its hash, with the models that it has opened."""


class _Pending(NamedTuple):
    """A task under way and its size in bytes; or an empty task, whose size is 0."""

    result: Any
    size: int


@dataclass(frozen=True)
class RayWorkers:
    """The `Workers` of the Ray cluster that this process has joined."""

    device: str = "cpu"

    @classmethod
    def for_device(cls, device: str) -> RayWorkers:
        """Use the cluster's GPUs if it has any, unless the user's `device` is "cpu"."""
        kind, has_gpus = str(device).partition(":")[0], ray.cluster_resources().get("GPU", 0) >= 1
        if kind == "cuda" and not has_gpus:
            raise UsageError("the Ray cluster has no GPU: leave --device out")
        return cls("cuda" if has_gpus and kind != "cpu" else "cpu")

    def map[T, R](self, work: Callable[[T], R], tasks: Iterable[T], device: str = "cpu") -> Iterator[R]:
        """Yield `work(task)` for each task, in order. Ray runs a task again if its worker or node dies."""
        remote = ray.remote(**_choose_resources(device))(_run_task)
        most_bytes = _measure_object_store() / 2
        pending: deque[_Pending] = deque()
        sent_work = None
        for task in tasks:
            if task:
                sent_work = sent_work or _send_work(work)
                content = pickle.dumps(task)
                pending.append(_Pending(remote.remote(sent_work, content), len(content)))
            else:
                pending.append(_Pending(task, 0))
            most_tasks = _count_allowed_tasks(device)
            while len(pending) >= most_tasks or sum(item.size for item in pending) > most_bytes:
                yield _collect_result(pending.popleft())
        while pending:
            yield _collect_result(pending.popleft())


def _send_work(work: Callable[[Any], Any]) -> tuple[bytes, Any]:
    """Put `work` in Ray's store once. Return its hash and its reference."""
    content = pack_work(work)
    return hashlib.sha256(content).digest(), ray.put(content)


def _choose_resources(device: str) -> dict[str, Any]:
    """Give a GPU task its share of the cores, for decoding, and keep its worker alive between tasks."""
    if device == "cpu":
        return {"num_cpus": 1}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    return {"num_gpus": 1, "num_cpus": min(node.get("CPU", 0) // node["GPU"] for node in nodes), "max_calls": 0}


def _count_allowed_tasks(device: str) -> int:
    """Count the tasks that may be under way. A cluster can grow during a run."""
    slots = int(ray.cluster_resources().get("CPU" if device == "cpu" else "GPU", 1))
    return min(_TASKS_EACH * max(1, slots), _MOST_TASKS)


def _measure_object_store() -> float:
    here = ray.get_runtime_context().get_node_id()
    return next(node["Resources"]["object_store_memory"] for node in ray.nodes() if node["NodeID"] == here)


def _collect_result(pending: _Pending) -> Any:
    if not pending.size:
        return pending.result
    try:
        result = pickle.loads(ray.get(pending.result))
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise WhyoodError(f"the Ray cluster failed: {type(cause).__name__}: {first_line(cause)}") from error
    if isinstance(result, WhyoodError):
        raise result
    return result


def _run_task(sent_work: tuple[bytes, Any], task: bytes) -> bytes:
    """Run one task in a worker. An error comes back as the result, so that it reaches the user as one line."""
    key, reference = sent_work
    try:
        if key not in _latest_work:
            _latest_work.clear()
            _latest_work[key] = cloudpickle.loads(ray.get(reference))
        result = _latest_work[key](pickle.loads(task))
    except WhyoodError as error:
        result = error
    except ray.exceptions.RayError:
        raise
    except Exception as error:  # from the user's own model, or a library that the node lacks
        result = WhyoodError(f"a Ray worker failed: {type(error).__name__}: {first_line(error)}")
    return pickle.dumps(result)

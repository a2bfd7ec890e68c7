"""The interface through which independent pieces of work are sent to a cluster."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol


class Workers(Protocol):
    """Processes on other machines that run tasks."""

    @property
    def device(self) -> str:
        """Where the workers run models: "cpu" or "cuda"."""

    def map[T, R](self, work: Callable[[T], R], tasks: Iterable[T], device: str = "cpu") -> Iterator[R]:
        """Yield `work(task)` for each task, in order, reading only some tasks ahead.

        All three are pickled. A worker keeps `work` between tasks, and a task may run again after a failure. An
        empty task is not sent, and is its own result.
        """

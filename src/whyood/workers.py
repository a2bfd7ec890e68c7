"""Where independent pieces of work run: in this process, or on a cluster that a higher layer supplies."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Workers(Protocol):
    @property
    def device(self) -> str:
        """Where models run: "cpu" or "cuda"."""

    def using(self, device: str) -> "Workers":
        """The same workers, given the user's `--device`."""

    def map(self, work: Callable[[T], R], tasks: Iterable[T], device: str = "cpu") -> Iterator[R]:
        """`work(task)` for each task, in order, reading only some tasks ahead. An empty task is its own result.

        All three are pickled. A worker keeps `work` between tasks, and a task may run again after a failure.
        """


connectors: dict[str, Callable[[str], Workers]] = {}
"""For each kind of cluster, what joins one by its address. The package fills this in as it is imported."""

"""The interface between `Network` and a runtime."""

from collections.abc import Callable, Mapping
from typing import Protocol

from torch import Tensor

from whyood.models.layers import LayerCall

Readers = Mapping[LayerCall, Callable[[Tensor], None]]
"""What to call with the output of each of some layers, before the next layer can change it."""

Forward = Callable[[Tensor, Readers], Tensor]
"""One pass of a model: it takes normalised inputs, calls the readers, and returns the features."""

NO_FEATURES = LayerCall("no features", -1)
"""Among the layers to show, it says that a reader will stop the pass once the others are read."""


class Runner(Protocol):
    """One way to run a model in one precision. A runtime is a file with such a class, and a line in `choice.py`.

    A runner checks each form of the model that it makes against the `ReferenceModel`.
    """

    name: str
    """The runtime, as users are told of it."""
    is_ready: bool
    """Whether it takes images."""

    @property
    def images_per_call(self) -> int:
        """How many images `run` needs to keep the hardware busy."""

    def prepare(self, multiplications: float) -> None:
        """Take note of a job that is about to be run. A runner that is slow to start may wait for a large one."""

    def run[T](
        self, work: Callable[[Forward, Tensor], T], pixels: Tensor, layer_calls: frozenset[LayerCall]
    ) -> list[T] | None:
        """Cut `pixels` into chunks of any size, and return `work(forward, chunk)` for each, in order.

        Each `forward` must be able to show `layer_calls`. Return None to leave the images to the next runner.
        """

"""Running a model from its fused traces, with a core for each image."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from whyood.models.layers import LayerCall
from whyood.models.runtime.onednn.fuse import fuse_trace
from whyood.models.runtime.onednn.prune import prune_trace
from whyood.models.runtime.onednn.trace import Trace, record_trace
from whyood.models.runtime.reference import ReferenceModel, Size
from whyood.models.runtime.runner import Forward
from whyood.models.runtime.threads import CorePool, count_model_threads

T = TypeVar("T")

_MOST_IN_A_CHUNK = 16


class OneDnnRunner:
    """A `Runner` for a CPU. It keeps a trace for each shape of input and set of layers that it has met.

    `usual_calls` are the layers that detectors mostly read. One recording shows them all, and is pruned for less.
    """

    def __init__(self, reference: ReferenceModel, dtype: torch.dtype, usual_calls: frozenset[LayerCall]) -> None:
        self._reference, self._dtype, self._usual_calls = reference, dtype, usual_calls
        self._traces: dict[tuple[int, Size, frozenset[LayerCall]], Trace | None] = {}
        self._pool = CorePool()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the traces behind, since they suit one machine."""
        return OneDnnRunner, (self._reference, self._dtype, self._usual_calls)

    @property
    def images_per_call(self) -> int:
        """Several chunks for each core."""
        return 4 * count_model_threads() * _choose_chunk_size(self._reference.preprocess.size)

    def supports_precision(self) -> bool:
        """Tell whether the model can be recorded, and its trace is right in this precision."""
        return self.open_trace(1, self._reference.preprocess.size, self._usual_calls) is not None

    def run(
        self, work: Callable[[Forward, Tensor], T], pixels: Tensor, layer_calls: frozenset[LayerCall]
    ) -> list[T] | None:
        """Give each core a chunk at a time. Images left over go singly, so that two traces serve any number."""
        size = pixels.shape[2], pixels.shape[3]
        chunk_size = _choose_chunk_size(size)
        in_chunks = len(pixels) - len(pixels) % chunk_size
        jobs = []
        for chunk in filter(len, [*pixels[:in_chunks].split(chunk_size), *pixels[in_chunks:].split(1)]):
            trace = self.open_trace(len(chunk), size, layer_calls)
            if trace is None:
                return None
            jobs.append((trace, chunk))
        return self._pool.map(lambda job: work(*job), jobs) if jobs else None

    def open_trace(self, images: int, size: Size, layer_calls: frozenset[LayerCall]) -> Trace | None:
        """Return the trace for that many inputs, making it at the first call; or None if no right one can be made."""
        key = (images, size, layer_calls)
        if key not in self._traces:
            self._traces[key] = self._make_trace(*key)
        return self._traces[key]

    def _make_trace(self, images: int, size: Size, layer_calls: frozenset[LayerCall]) -> Trace | None:
        """Record on the first synthetic image, and check on the second."""
        reference, dtype = self._reference, self._dtype
        checked_rows = [(row + 1) % 2 for row in range(images)]
        if layer_calls >= self._usual_calls:

            def record() -> Trace:
                inputs = reference.make_inputs([0] * images, size)
                return fuse_trace(record_trace(reference.module, inputs, layer_calls, reference.head), dtype)

            return reference.make_checked(record, dtype, checked_rows, size)
        full = self.open_trace(images, size, layer_calls | self._usual_calls)
        if full is None:
            return None
        return reference.make_checked(lambda: prune_trace(full, layer_calls), dtype, checked_rows, size) or full


def _choose_chunk_size(size: Size) -> int:
    """Choose how many images one core takes at once: a single one, unless they are small."""
    return max(1, min(_MOST_IN_A_CHUNK, 224 * 224 // math.prod(size)))

"""How many images go through torch at once."""

import logging
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from whyood.errors import WhyoodError, first_line

log = logging.getLogger(__name__)


def choose_batch_size(device: torch.device, size: Sequence[int]) -> int:
    """Choose how many inputs of `size` to run at once: on a CPU, few enough for the activations to stay cached."""
    images_at_224 = 8 if device.type == "cpu" else 64
    return max(1, min(256, images_at_224 * 224 * 224 // math.prod(size)))


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether a GPU has run out of memory. MPS, cuBLAS and cuDNN say so in a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "_STATUS_ALLOC_FAILED")
    )


class BatchLimit:
    """Halves the batch of one kind of work whenever the device runs out of memory, and keeps it so."""

    def __init__(self) -> None:
        self._most: float = math.inf

    def run[R](self, work: Callable[[Sequence[Tensor]], list[R]], pixels: Tensor, size: int) -> list[R]:
        """Return `work(batches)`, for `pixels` cut into batches of at most `size`. `work` may be called again."""
        while True:
            size = int(min(size, self._most))
            try:
                return work(pixels.split(size))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if min(size, len(pixels)) <= 1:
                    raise WhyoodError(
                        f"the GPU has too little free memory for one image ({first_line(error)}): use --device cpu"
                    ) from error
            self._most = min(size, len(pixels)) // 2
            log.info("The GPU ran out of memory, so it now takes batches of %d.", self._most)

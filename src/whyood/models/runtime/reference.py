"""A model run through its own code, whose outputs every faster form must match."""

import logging
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from whyood.errors import first_line
from whyood.models.layers import LayerCall, find_main_tensor, watch_layers
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.fingerprints import relative_error
from whyood.models.runtime.precision import TOLERANCE, format_dtype, use_precision
from whyood.models.runtime.runner import Forward, Readers

log = logging.getLogger(__name__)

_ROUNDING = 1e-4  # in float32 on one machine, which allows less than a change of machine does

Size = tuple[int, int]
"""An input's height and width."""


class HookedForward:
    """A `Forward` that reads layers through hooks. Hooks belong to the module, so one thread runs it at a time."""

    def __init__(self, module: nn.Module, head: str | None) -> None:
        self.module, self.head, self.lock = module, head, threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return HookedForward, (self.module, self.head)

    def __call__(self, inputs: Tensor, readers: Readers) -> Tensor:
        """Run the module, and return the input of its head, or without a head its output."""
        features = []

        def see(call: LayerCall, _: nn.Module, arguments: Any, output: Any) -> None:
            if call.name == self.head:
                features.append(arguments[0])
            if call in readers and (found := find_main_tensor(output)) is not None:
                readers[call](found)

        with self.lock, watch_layers(self.module, [call.name for call in readers] + [self.head or ""], see):
            output = find_main_tensor(self.module(inputs))
        return features[-1] if self.head else output  # type: ignore[return-value]


class ReferenceModel:
    """A module in float32, with the `features` that it gives some `synthetic` pixels."""

    def __init__(
        self, module: nn.Module, head: str | None, preprocess: Preprocess, synthetic: Tensor, features: Tensor
    ) -> None:
        self.module, self.head, self.preprocess, self.device = module, head, preprocess, features.device
        self.forward = HookedForward(module, head)
        self.last_fault = ""
        """Why `make_checked` last returned None."""
        self._synthetic = synthetic
        self._features = {preprocess.size: features}

    def make_inputs(self, rows: list[int], size: Size) -> Tensor:
        """Return some of the synthetic images as model inputs of `size`."""
        inputs = self.preprocess.normalise(self._synthetic[rows].to(self.device))
        return (inputs if size == self.preprocess.size else interpolate(inputs, size)).contiguous()

    def make_checked[F: Forward](
        self, make: Callable[[], F], dtype: torch.dtype, size: Size, tolerance: float | None = None
    ) -> F | None:
        """Return `make()` if it gives this model's features for the synthetic images, one at a time, and else None.

        By default the `tolerance` is that of `dtype`.
        """
        try:
            with self.forward.lock, torch.inference_mode(False), torch.no_grad():
                with use_precision(self.device, torch.float32):
                    forward, expected = make(), self.compute_features(size)
                with use_precision(self.device, dtype):
                    found = [forward(self.make_inputs([row], size), {}).flatten() for row in range(len(expected))]
            error = relative_error(torch.stack(found).float(), expected)
            if error <= (tolerance or (_ROUNDING if dtype == torch.float32 else TOLERANCE[dtype])):
                return forward
            self.last_fault = f"its features move by {error:.1%}"
        except Exception as failure:  # whatever the model's own code raises
            self.last_fault = first_line(failure)
        log.debug("A fast %s form of the model is not used: %s.", format_dtype(dtype), self.last_fault)
        return None

    def compute_features(self, size: Size) -> Tensor:
        """Return the features of all the synthetic images at `size`, running the model at the first call."""
        if size not in self._features:
            inputs = self.make_inputs(list(range(len(self._synthetic))), size)
            self._features[size] = self.forward(inputs, {}).flatten(1)
        return self._features[size]

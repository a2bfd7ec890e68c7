"""Running a model through its own code, on any device and with gradients."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from whyood.models.layers import LayerCall, watch_layers
from whyood.models.runtime.batches import BatchLimit, choose_batch_size
from whyood.models.runtime.precision import is_native
from whyood.models.runtime.reference import HookedForward, ReferenceModel
from whyood.models.runtime.runner import Forward
from whyood.models.runtime.threads import upload_chunks

_MOST_ON_A_CPU = 128


class EagerRunner:
    """A `Runner` for any model and device: a copy with batch norm folded if that is right, or else the model itself."""

    name, is_ready = "PyTorch", True

    def __init__(self, reference: ReferenceModel, dtype: torch.dtype) -> None:
        self._reference, self._dtype = reference, dtype
        self._folded: Forward | None = None
        self._tried_folding = False
        self._changed: set[LayerCall] = set()
        self._limit = BatchLimit()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the copy behind, since it suits one machine."""
        return EagerRunner, (self._reference, self._dtype)

    @property
    def images_per_call(self) -> int:
        """On a GPU several batches, so that its copies overlap its work."""
        size = choose_batch_size(self._reference.device, self._reference.preprocess.size)
        return min(size, _MOST_ON_A_CPU) if self._reference.device.type == "cpu" else 4 * size

    def supports_precision(self) -> bool:
        """Tell whether the folded copy runs in this precision."""
        return self.open_forward() is not self._reference.forward

    def prepare(self, multiplications: float) -> None:
        """Do nothing: it needs no time to start."""

    def run[T](
        self, work: Callable[[Forward, Tensor], T], pixels: Tensor, layer_calls: frozenset[LayerCall]
    ) -> list[T]:
        """Run one batch after another."""
        forward, device = self.open_forward(layer_calls), self._reference.device

        def run_chunks(chunks: Sequence[Tensor]) -> list[T]:
            return [work(forward, chunk) for chunk in upload_chunks(chunks, device)]

        return self._limit.run(run_chunks, pixels, choose_batch_size(device, pixels.shape[2:]))

    def open_forward(self, layer_calls: Iterable[LayerCall] = ()) -> Forward:
        """Return the fastest form of the model that shows those layers rightly. It gives gradients."""
        if not self._tried_folding:
            self._folded, self._tried_folding = self._fold(), True
        return self._folded if self._folded and self._changed.isdisjoint(layer_calls) else self._reference.forward

    def _fold(self) -> Forward | None:
        reference, size = self._reference, self._reference.preprocess.size
        if reference.device.type == "cpu" and not is_native(self._dtype, reference.device):
            return None  # it would be far slower than float32

        def make() -> HookedForward:
            folded, self._changed = make_folded_copy(reference.module, reference.make_inputs([0], size), self._dtype)
            return HookedForward(folded, reference.head)

        return reference.make_checked(make, self._dtype, size)


def make_folded_copy(model: nn.Module, inputs: Tensor, dtype: torch.dtype) -> tuple[nn.Module, set[LayerCall]]:
    """Fold batch norm into convolutions, put channels last, and lower the weights' precision.

    Return the copy, and the layers whose outputs now include the batch norm after them.
    Run the copy under autocast, which leaves norms and a transformer's residual stream in float32.
    The caller checks its outputs: not every model survives this.
    """
    fast = copy.deepcopy(model)
    foldable = _find_foldable(fast, inputs)
    for convolution, name, _ in foldable:
        norm = fast.get_submodule(name)
        assert isinstance(norm, nn.BatchNorm2d) and norm.running_mean is not None and norm.running_var is not None
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        # timm's BatchNormAct2d holds its activation as a child.
        fast.set_submodule(name, nn.Sequential(*norm.children()))
    for module in fast.modules():
        if isinstance(module, nn.Conv2d):
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif isinstance(module, nn.Linear):
            module.to(dtype)
    return fast.requires_grad_(False), {call for pair in foldable for call in pair.calls}


class _Foldable(NamedTuple):
    convolution: nn.Conv2d
    norm: str
    calls: list[LayerCall]
    """The calls that return the convolution's output: its own, and any of the modules around it."""


def _find_foldable(model: nn.Module, inputs: Tensor) -> list[_Foldable]:
    """Each plain convolution whose output goes straight into a batch norm, both being called once."""
    pairs: list[_Foldable] = []
    latest: list[tuple[nn.Conv2d, Tensor, list[LayerCall]]] = []
    reused: set[nn.Module] = set()

    def see(layer_call: LayerCall, module: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        if layer_call.call:
            reused.add(module)
        if type(module) is nn.Conv2d:
            latest[:] = [(module, output, [])]
        for convolution, convolved, calls in latest:
            if output is convolved:
                calls.append(layer_call)
            elif isinstance(module, nn.BatchNorm2d) and arguments[0] is convolved and module.running_mean is not None:
                pairs.append(_Foldable(convolution, layer_call.name, calls))
                latest.clear()

    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        with torch.no_grad(), watch_layers(model, [name for name, _ in model.named_modules()], see):
            model(inputs)
    return [pair for pair in pairs if not reused & {pair.convolution, model.get_submodule(pair.norm)}]

"""Running a model through its own code, on any device and with gradients."""

import copy
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from whyood.models.layers import LayerCall, watch_layers
from whyood.models.runtime.devices import is_native
from whyood.models.runtime.reference import HookedForward, ReferenceModel, Size
from whyood.models.runtime.runner import Forward
from whyood.models.runtime.threads import upload_chunks

T = TypeVar("T")


class EagerRunner:
    """A `Runner` for any model and device: a copy with batch norm folded if that is right, or else the model itself."""

    def __init__(self, reference: ReferenceModel, dtype: torch.dtype) -> None:
        self._reference, self._dtype = reference, dtype
        self._folded: Forward | None = None
        self._tried_folding = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the copy behind, since it suits one machine."""
        return EagerRunner, (self._reference, self._dtype)

    @property
    def images_per_call(self) -> int:
        """Several batches, so that a GPU's copies overlap its work."""
        return 4 * choose_batch_size(self._reference.device, self._reference.preprocess.size)

    def supports_precision(self) -> bool:
        """Tell whether the folded copy runs in this precision."""
        return self.open_forward() is not self._reference.forward

    def run(self, work: Callable[[Forward, Tensor], T], pixels: Tensor, layer_calls: frozenset[LayerCall]) -> list[T]:
        """Run one batch after another."""
        forward, device = self.open_forward(), self._reference.device
        chunks = pixels.split(choose_batch_size(device, (pixels.shape[2], pixels.shape[3])))
        return [work(forward, chunk) for chunk in upload_chunks(chunks, device)]

    def open_forward(self) -> Forward:
        """Return the fastest right form of the model, which is made at the first call. It gives gradients."""
        if not self._tried_folding:
            self._folded, self._tried_folding = self._fold(), True
        return self._folded or self._reference.forward

    def _fold(self) -> Forward | None:
        reference, size = self._reference, self._reference.preprocess.size
        if reference.device.type == "cpu" and not is_native(self._dtype, reference.device):
            return None  # it would be far slower than float32

        def make() -> HookedForward:
            folded = make_folded_copy(reference.module, reference.make_inputs([0], size), self._dtype)
            return HookedForward(folded, reference.head)

        return reference.make_checked(make, self._dtype, [0, 1], size)


def choose_batch_size(device: torch.device, size: Size) -> int:
    """Choose how many inputs of `size` to run at once: on a CPU, few enough for the activations to stay cached."""
    images_at_224 = 8 if device.type == "cpu" else 64
    return max(1, min(256, images_at_224 * 224 * 224 // math.prod(size)))


def make_folded_copy(model: nn.Module, inputs: Tensor, dtype: torch.dtype) -> nn.Module:
    """Fold batch norm into convolutions, put channels last, and lower the weights' precision.

    Run the copy under autocast, which leaves norms and a transformer's residual stream in float32.
    The caller checks its outputs: not every model survives this.
    """
    fast = copy.deepcopy(model)
    for convolution, name in _find_foldable(fast, inputs):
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
    return fast.requires_grad_(False)


def _find_foldable(model: nn.Module, inputs: Tensor) -> list[tuple[nn.Conv2d, str]]:
    """Each plain convolution whose output goes straight into a batch norm, both being called once."""
    names = [n for n, m in model.named_modules() if type(m) is nn.Conv2d or isinstance(m, nn.BatchNorm2d)]
    pairs: list[tuple[nn.Conv2d, str]] = []
    latest: list[tuple[nn.Conv2d, Tensor]] = []
    reused: set[nn.Module] = set()

    def see(layer_call: LayerCall, module: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        if layer_call.call:
            reused.add(module)
        if isinstance(module, nn.Conv2d):
            latest[:] = [(module, output)]
        elif latest and arguments[0] is latest[0][1] and module.running_mean is not None:
            pairs.append((latest.pop()[0], layer_call.name))

    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        with torch.no_grad(), watch_layers(model, names, see):
            model(inputs)
    return [pair for pair in pairs if not reused & {pair[0], model.get_submodule(pair[1])}]

"""Running a model through its own code, and a faster copy of it that still gives gradients and runs on any device."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from whyood.models.layers import Site, first_tensor, watching
from whyood.models.runtime.onednn.trace import Readers

Runner = Callable[[Tensor, Readers], Tensor]
"""Gives the features of normalised inputs."""


class Hooked:
    """A `Runner` that watches the module. Hooks belong to the module, so only one thread runs it at a time."""

    def __init__(self, module: nn.Module, head: str | None) -> None:
        self.module, self.head, self.lock = module, head, threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Hooked, (self.module, self.head)

    def __call__(self, inputs: Tensor, readers: Readers) -> Tensor:
        features = []

        def see(site: Site, _: nn.Module, arguments: Any, output: Any) -> None:
            if site.name == self.head:
                features.append(arguments[0])
            if site in readers and (found := first_tensor(output)) is not None:
                readers[site](found)

        with self.lock, watching(self.module, [site.name for site in readers] + [self.head or ""], see):
            output = first_tensor(self.module(inputs))
        return features[-1] if self.head else output  # type: ignore[return-value]


def faster_copy(model: nn.Module, inputs: Tensor, dtype: torch.dtype) -> nn.Module:
    """Fold batch norm into convolutions, put channels last, and lower the weights' precision.

    Run the copy under autocast, which leaves norms and a transformer's residual stream in float32.
    The caller checks its outputs: not every model survives this.
    """
    fast = copy.deepcopy(model)
    for convolution, name in _foldable(fast, inputs):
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


def _foldable(model: nn.Module, inputs: Tensor) -> list[tuple[nn.Conv2d, str]]:
    """Each plain convolution whose output goes straight into a batch norm, both being called once."""
    names = [n for n, m in model.named_modules() if type(m) is nn.Conv2d or isinstance(m, nn.BatchNorm2d)]
    pairs: list[tuple[nn.Conv2d, str]] = []
    latest: list[tuple[nn.Conv2d, Tensor]] = []
    reused: set[nn.Module] = set()

    def see(site: Site, module: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        if site.call:
            reused.add(module)
        if isinstance(module, nn.Conv2d):
            latest[:] = [(module, output)]
        elif latest and arguments[0] is latest[0][1] and module.running_mean is not None:
            pairs.append((latest.pop()[0], site.name))

    if any(isinstance(module, nn.BatchNorm2d) for module in model.modules()):
        with torch.no_grad(), watching(model, names, see):
            model(inputs)
    return [pair for pair in pairs if not reused & {pair[0], model.get_submodule(pair[1])}]

"""A faster copy of a model, with the same module names, for inference only."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from whyood.models.layers import Site, watching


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

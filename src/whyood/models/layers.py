"""Finding a model's head, last feature map and stages, by watching one forward pass."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError, join_first
from whyood.models.heads import find_head
from whyood.signals.head import Head

# What happens inside these is pooling, even where it still has a value for each position.
_POOLING = {"attn_pool", "pooler", "head"}


class LayerCall(NamedTuple):
    """A module's name, and which of its calls in a forward pass: one ReLU often serves many layers."""

    name: str
    call: int


@dataclass(frozen=True)
class Layers:
    """A model's layers of interest. `head` is None if it outputs features, and `map` if it has no spatial layer."""

    head: str | None
    map: LayerCall | None
    stages: tuple[LayerCall, ...]
    spatial: dict[str, LayerCall]
    """The last call of each module whose output is a map."""
    head_scale: float = 1.0
    """What the model multiplies its head's output by, as with a temperature."""
    multiplications: int = 0
    """How many its linear layers and convolutions do for an image."""


@dataclass(frozen=True)
class _MapCall:
    layer_call: LayerCall
    module: nn.Module
    grid: tuple[int, int]

    @property
    def depth(self) -> int:
        return self.layer_call.name.count(".")


def find_main_tensor(output: Any) -> Tensor | None:
    """The main tensor of what a module returned."""
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    while isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None


def as_map(output: Tensor | None, inputs: Tensor) -> Tensor | None:
    """A view of `output` as (images, channels, height, width), or None if it has no positions.

    Channels may come first or last, and a transformer's class and register tokens are dropped.
    """
    if output is None or output.ndim not in (3, 4) or len(output) != len(inputs):
        return None
    aspect = inputs.shape[3] / inputs.shape[2]
    if output.ndim == 3:
        tokens = output.shape[1]
        height = math.isqrt(int(tokens / aspect + 1e-6))
        width = round(height * aspect)
        if not 0 <= tokens - height * width <= 8:
            return None
        output = output[:, tokens - height * width :].unflatten(1, (height, width)).permute(0, 3, 1, 2)
    else:
        _, a, b, c = output.shape
        if abs(math.log(b / a / aspect)) < abs(math.log(c / b / aspect)):
            output = output.permute(0, 3, 1, 2)
    return output if min(output.shape[2:]) > 1 else None


@contextmanager
def watch_layers(
    model: nn.Module, names: Iterable[str], see: Callable[[LayerCall, nn.Module, Any, Any], None]
) -> Iterator[None]:
    """Call `see(layer_call, module, inputs, output)` after each call of the named modules."""

    def hook_for(name: str) -> Callable[[nn.Module, Any, Any], None]:
        calls = iter(range(1 << 30))
        return lambda module, inputs, output: see(LayerCall(name, next(calls)), module, inputs, output)

    handles = [model.get_submodule(name).register_forward_hook(hook_for(name)) for name in set(names)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def find_layers(
    model: nn.Module, inputs: Tensor, head: str | None, map: str | None, *, headless: bool
) -> tuple[Layers, Tensor]:
    """Find the layers, or check the ones named, and return them with the features of `inputs`.

    The head must reproduce one of the model's own outputs.
    """
    modules = {name: module for name, module in model.named_modules() if name}
    for name in (head, map):
        if name is not None and name not in modules:
            raise WhyoodError(f"the model has no layer {name!r}; its last are {join_first(reversed(modules), 6)}")
    calls: list[_MapCall] = []
    linears: dict[str, Tensor] = {}
    linear_inputs: dict[str, Tensor] = {}
    multiplications: list[int] = []

    def see(layer_call: LayerCall, module: nn.Module, arguments: Any, output: Any) -> None:
        if isinstance(module, nn.Linear | nn.Conv2d) and isinstance(output, Tensor):
            multiplications.append(output.numel() * module.weight[0].numel() // len(inputs))
        found = as_map(find_main_tensor(output), inputs)
        if found is not None:
            calls.append(_MapCall(layer_call, module, (found.shape[2], found.shape[3])))
        elif isinstance(module, nn.Linear | nn.Conv2d) and arguments:
            features = arguments[0].flatten(1)
            if features.shape == (len(inputs), module.weight[0].numel()):
                linears[layer_call.name] = Head.of(module)(features.cpu())
                linear_inputs[layer_call.name] = features

    with torch.no_grad(), watch_layers(model, modules, see):
        returned = model(inputs)
    head, scale = (None, 1.0) if headless else find_head(model, inputs, returned, linears, head)
    features = linear_inputs[head] if head else find_main_tensor(returned)
    if features is None or features.shape[:1] != inputs.shape[:1]:
        raise WhyoodError("the model must return a tensor with a row for each image")

    spatial = {call.layer_call.name: call.layer_call for call in calls}
    if map is not None and map not in spatial:
        raise WhyoodError(
            f"the layer {map!r} gives no feature map; the last that do are {join_first(reversed(spatial))}"
        )
    calls = [call for call in calls if not _POOLING & set(call.layer_call.name.split(".")[:-1])]
    last = spatial[map] if map else calls[-1].layer_call if calls else None
    layers = Layers(head, last, _find_stages(calls), spatial, scale, sum(multiplications))
    return layers, features.reshape(len(inputs), -1)


def _find_stages(calls: list[_MapCall]) -> tuple[LayerCall, ...]:
    """A transformer's blocks, or what a CNN last makes at each resolution."""
    by_grid = defaultdict(list)
    for call in calls:
        by_grid[call.grid].append(call)
    if len(by_grid) == 1:

        def family(call: _MapCall) -> tuple[str, type]:
            return call.layer_call.name.rpartition(".")[0], type(call.module)

        weights: Counter[tuple[str, type]] = Counter()
        sizes = Counter(family(call) for call in calls)
        for call in calls:
            weights[family(call)] += _count_parameters(call) * (sizes[family(call)] > 1)
        blocks, weight = weights.most_common(1)[0]
        if weight:
            return tuple(call.layer_call for call in calls if family(call) == blocks)
    stages = []
    for level in by_grid.values():
        main = max(level, key=_count_parameters)
        stages.append([call for call in level[level.index(main) :] if call.depth <= main.depth][-1].layer_call)
    return tuple(stages)


def _count_parameters(call: _MapCall) -> int:
    return sum(parameter.numel() for parameter in call.module.parameters())

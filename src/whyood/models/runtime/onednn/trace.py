"""One forward pass, written down as a flat list of torch calls that can be rewritten and played again.

Whatever doesn't depend on the input, such as resized position embeddings, is kept as a constant. Recording costs
one plain pass, where torch.export and torch.compile take seconds to minutes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from whyood.models.layers import LayerCall, find_main_tensor, watch_layers
from whyood.models.runtime.runner import Readers

# These tell nothing of a tensor's values. `__get__` stands for attributes such as `shape` and `dtype`.
_DESCRIBING = {"__get__", "__len__", "size", "dim", "ndimension", "numel", "is_floating_point", "is_contiguous"}
# The shapes that these give depend on the values.
_SELECTING = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "repeat_interleave", "bincount"}


class UnrecordableError(Exception):
    """A model can't be traced: playing its calls again might not do what it does."""


@dataclass(frozen=True, eq=False)
class TensorRef:
    """Stands for a tensor that depends on the input."""

    shape: torch.Size


@dataclass(frozen=True, eq=False)
class Op:
    """One call. Where `function` is a `LayerCall`, the op only shows its one argument to that layer's reader."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: tuple[TensorRef, ...] = ()

    @property
    def name(self) -> str:
        """The name of its function."""
        return getattr(self.function, "__name__", "")

    @cached_property
    def reads(self) -> list[TensorRef]:
        """The tensors among its arguments that depend on the input."""
        return [leaf for leaf in _list_leaves((self.args, self.kwargs)) if isinstance(leaf, TensorRef)]

    @cached_property
    def flat(self) -> bool:
        """Whether all that it reads are plain positional arguments, which are quicker to fill in."""
        return len(self.reads) == sum(type(arg) is TensorRef for arg in self.args)


class Trace:
    """A model's recorded calls. Call it as the model, on inputs of the recorded shape, from any number of threads."""

    def __init__(self, start: TensorRef, ops: Sequence[Op], end: TensorRef) -> None:
        self.start, self.ops, self.end = start, ops, end
        last = {value: op for op in ops for value in (*op.results, *op.reads) if value is not end}
        self._spent: dict[Op, list[TensorRef]] = {op: [] for op in ops}
        for value, op in last.items():
            self._spent[op].append(value)

    def __call__(self, inputs: Tensor, readers: Readers) -> Tensor:
        """Play the calls on new inputs, and return the features."""
        known = {self.start: inputs}

        def fill(leaf: Any) -> Any:
            return known[leaf] if type(leaf) is TensorRef else leaf

        for op, spent in self._spent.items():
            if type(op.function) is not LayerCall:
                args = map(fill, op.args) if op.flat else _map_leaves(op.args, fill)
                result = op.function(*args, **op.kwargs if op.flat else _map_leaves(op.kwargs, fill))
                known.update(zip(op.results, _list_tensors(result), strict=True))
            elif op.function in readers:
                readers[op.function](known[op.args[0]])
            for value in spent:
                del known[value]
        return known[self.end]


def record_trace(model: nn.Module, inputs: Tensor, layer_calls: frozenset[LayerCall], head: str | None) -> Trace:
    """A trace that can show `layer_calls`, and gives the input of `head`, or with None the model's output."""
    recorder, features = _Recorder(inputs), []

    def see(layer_call: LayerCall, _: nn.Module, arguments: Any, output: Any) -> None:
        if layer_call.name == head:
            features.append(recorder.value(arguments[0]))
        if layer_call in layer_calls:
            recorder.ops.append(Op(layer_call, (recorder.value(find_main_tensor(output)),)))

    start = recorder.value(inputs)
    with watch_layers(model, [layer_call.name for layer_call in layer_calls] + ([head] if head else []), see), recorder:
        output = find_main_tensor(model(inputs))
    if any(constant._version != version for constant, version in recorder.constants):
        raise UnrecordableError("it changes a tensor that outlives the pass")
    return Trace(start, recorder.ops, features[-1] if head else recorder.value(output))


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.ops: list[Op] = []
        self.constants: list[tuple[Tensor, int]] = []
        self._values = {id(inputs): (TensorRef(inputs.shape), inputs)}  # a tensor is kept so that its id isn't reused

    def value(self, tensor: Tensor | None) -> TensorRef:
        if id(tensor) not in self._values:
            raise UnrecordableError("it runs code outside torch")
        return self._values[id(tensor)][0]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def named(leaf: Any) -> Any:
            return self._values[id(leaf)][0] if id(leaf) in self._values else leaf

        op = Op(function, _map_leaves(tuple(args), named), _map_leaves(kwargs or {}, named))
        if not op.reads:
            return function(*args, **kwargs or {})
        constants = [(tensor, tensor._version) for tensor in _list_tensors((op.args, op.kwargs))]
        result = function(*args, **kwargs or {})
        made = _list_tensors(result)
        if not made and op.name in _DESCRIBING:
            return result
        masked = op.name == "__getitem__" and any(t.dtype == torch.bool for t in _list_tensors(args[1:]))
        selects = op.name in _SELECTING or masked or (op.name == "where" and len(args) == 1)
        if selects or not (made or op.name == "__setitem__"):
            raise UnrecordableError(f"what it does depends on the image, through {op.name}")
        if "dropout" not in op.name or not args or result is not args[0]:
            self.constants += constants
            results = tuple(TensorRef(tensor.shape) for tensor in made)
            self._values |= {id(tensor): (value, tensor) for value, tensor in zip(results, made, strict=True)}
            self.ops.append(Op(function, op.args, op.kwargs, results))
        return result


def _map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([_map_leaves(item, change) for item in tree])
    return {key: _map_leaves(item, change) for key, item in tree.items()} if kind is dict else change(tree)


def _list_leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _list_leaves(item)
    else:
        yield tree


def _list_tensors(tree: Any) -> list[Tensor]:
    return [tree] if isinstance(tree, Tensor) else [leaf for leaf in _list_leaves(tree) if isinstance(leaf, Tensor)]

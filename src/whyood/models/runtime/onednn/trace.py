"""One forward pass, written down as a flat list of torch calls that can be rewritten and played again.

Whatever doesn't depend on the input, such as resized position embeddings, is kept as a constant. Recording costs
one plain pass, where torch.export and torch.compile take seconds to minutes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from whyood.models.layers import Site, first_tensor, watching

Readers = Mapping[Site, Callable[[Tensor], None]]
"""What to call with the output of each of some layers, before the next layer can change it."""

# These tell nothing of a tensor's values. `__get__` stands for attributes such as `shape` and `dtype`.
_DESCRIBING = {"__get__", "__len__", "size", "dim", "ndimension", "numel", "is_floating_point", "is_contiguous"}
# The shapes that these give depend on the values.
_SELECTING = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "repeat_interleave", "bincount"}


class UnrecordableError(Exception):
    """Playing the calls again might not do what the model does."""


@dataclass(frozen=True, eq=False)
class Value:
    """Stands for a tensor that depends on the input."""

    shape: torch.Size


@dataclass(frozen=True, eq=False)
class Step:
    """One call. `function` is a `Site` where the step only shows its one argument to that site's reader."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: tuple[Value, ...] = ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "")

    @cached_property
    def reads(self) -> list[Value]:
        return [leaf for leaf in _leaves((self.args, self.kwargs)) if isinstance(leaf, Value)]

    @cached_property
    def flat(self) -> bool:
        """Whether all that it reads are plain positional arguments, which are quicker to fill in."""
        return len(self.reads) == sum(type(arg) is Value for arg in self.args)


class Tape:
    """Called as the model would be, on inputs of the recorded shape, from any number of threads at once."""

    def __init__(self, start: Value, steps: Sequence[Step], end: Value) -> None:
        self.start, self.steps, self.end = start, steps, end
        last = {value: step for step in steps for value in (*step.results, *step.reads) if value is not end}
        self._spent: dict[Step, list[Value]] = {step: [] for step in steps}
        for value, step in last.items():
            self._spent[step].append(value)

    def __call__(self, inputs: Tensor, readers: Readers) -> Tensor:
        known = {self.start: inputs}

        def fill(leaf: Any) -> Any:
            return known[leaf] if type(leaf) is Value else leaf

        for step, spent in self._spent.items():
            if type(step.function) is not Site:
                args = map(fill, step.args) if step.flat else _mapped(step.args, fill)
                result = step.function(*args, **step.kwargs if step.flat else _mapped(step.kwargs, fill))
                known.update(zip(step.results, _tensors(result), strict=True))
            elif step.function in readers:
                readers[step.function](known[step.args[0]])
            for value in spent:
                del known[value]
        return known[self.end]


def record(model: nn.Module, inputs: Tensor, sites: frozenset[Site], head: str | None) -> Tape:
    """A tape that can show `sites`, and gives the input of `head`, or with None the model's output."""
    recorder, features = _Recorder(inputs), []

    def see(site: Site, _: nn.Module, arguments: Any, output: Any) -> None:
        if site.name == head:
            features.append(recorder.value(arguments[0]))
        if site in sites:
            recorder.steps.append(Step(site, (recorder.value(first_tensor(output)),)))

    start = recorder.value(inputs)
    with watching(model, [site.name for site in sites] + ([head] if head else []), see), recorder:
        output = first_tensor(model(inputs))
    if any(constant._version != version for constant, version in recorder.constants):
        raise UnrecordableError("it changes a tensor that outlives the pass")
    return Tape(start, recorder.steps, features[-1] if head else recorder.value(output))


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.constants: list[tuple[Tensor, int]] = []
        self._values = {id(inputs): (Value(inputs.shape), inputs)}  # a tensor is kept so that its id isn't reused

    def value(self, tensor: Tensor | None) -> Value:
        if id(tensor) not in self._values:
            raise UnrecordableError("it runs code outside torch")
        return self._values[id(tensor)][0]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def named(leaf: Any) -> Any:
            return self._values[id(leaf)][0] if id(leaf) in self._values else leaf

        step = Step(function, _mapped(tuple(args), named), _mapped(kwargs or {}, named))
        if not step.reads:
            return function(*args, **kwargs or {})
        constants = [(tensor, tensor._version) for tensor in _tensors((step.args, step.kwargs))]
        result = function(*args, **kwargs or {})
        made = _tensors(result)
        if not made and step.name in _DESCRIBING:
            return result
        masked = step.name == "__getitem__" and any(t.dtype == torch.bool for t in _tensors(args[1:]))
        selects = step.name in _SELECTING or masked or (step.name == "where" and len(args) == 1)
        if selects or not (made or step.name == "__setitem__"):
            raise UnrecordableError(f"what it does depends on the image, through {step.name}")
        if "dropout" not in step.name or not args or result is not args[0]:
            self.constants += constants
            results = tuple(Value(tensor.shape) for tensor in made)
            self._values |= {id(tensor): (value, tensor) for value, tensor in zip(results, made, strict=True)}
            self.steps.append(Step(function, step.args, step.kwargs, results))
        return result


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([_mapped(item, change) for item in tree])
    return {key: _mapped(item, change) for key, item in tree.items()} if kind is dict else change(tree)


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(item)
    else:
        yield tree


def _tensors(tree: Any) -> list[Tensor]:
    return [tree] if isinstance(tree, Tensor) else [leaf for leaf in _leaves(tree) if isinstance(leaf, Tensor)]

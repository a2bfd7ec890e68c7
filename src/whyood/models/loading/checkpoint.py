"""Finding every state dict in a user's checkpoint."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from whyood.errors import WhyoodError, join_first
from whyood.io.atomic import StrPath, expand_home
from whyood.models.loading.weights_file import Placeholder, read_weights_file

Weights = dict[str, Tensor]
Checkpoint = dict[str, Weights]
"""Each state dict of a file, under the keys that lead to it, joined by dots. One at the top is under ""."""


def read_checkpoint(path: StrPath) -> Checkpoint:
    """Read the state dicts of a weights file, a training checkpoint, or a whole saved model."""
    file = expand_home(path)
    if not file.is_file():
        raise WhyoodError(f"there is no weights file {path}")
    content = read_weights_file(file)
    checkpoint = {place: weights for place, weights in _find_state_dicts(content, "", set()) if weights}
    if checkpoint:
        return checkpoint
    if isinstance(content, dict):
        raise WhyoodError(f"{path} has no state dict; it has the keys {join_first(content, 6)}")
    raise WhyoodError(
        f"{path} has no named weights, as when TorchScript is frozen: save the model before that, with "
        "torch.save(model.state_dict(), FILE)"
    )


def _find_state_dicts(value: Any, place: str, visited: set[int]) -> Iterator[tuple[str, Weights]]:
    if not isinstance(value, dict | list | tuple | Placeholder) or id(value) in visited:
        return
    visited.add(id(value))
    if _is_module(value):
        yield place, dict(_list_module_weights(value, ()))
    elif isinstance(value, Placeholder):
        yield from _find_state_dicts(value.state, place, visited)
    else:
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        yield place, {key: item.detach() for key, item in items if isinstance(key, str) and isinstance(item, Tensor)}
        for key, item in items:
            if "optim" not in str(key).lower():
                yield from _find_state_dicts(item, f"{place}.{key}" if place else str(key), visited)


def _is_module(value: Any) -> bool:
    """Tell whether a value was an `nn.Module`, pickled or in TorchScript."""
    state = value.state if isinstance(value, Placeholder) else None
    return isinstance(state, dict) and "training" in state and bool({"_modules", "_is_full_backward_hook"} & set(state))


def _list_module_weights(module: Any, parents: tuple[int, ...]) -> Iterator[tuple[str, Tensor]]:
    """Yield what the module's `state_dict` would hold. TorchScript keeps its parts as plain attributes."""
    parts = state = module.state
    if "_modules" in state:
        unsaved = state.get("_non_persistent_buffers_set", ())
        buffers = {name: buffer for name, buffer in state["_buffers"].items() if name not in unsaved}
        parts = state["_parameters"] | buffers | state["_modules"]
    for name, part in parts.items():
        if isinstance(part, Tensor):
            yield name, part.detach()
        elif _is_module(part) and id(part) not in parents:
            yield from ((f"{name}.{key}", value) for key, value in _list_module_weights(part, (*parents, id(part))))

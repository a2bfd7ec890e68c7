"""Finding the linear layer that gives a model's logits, among all that the model returns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError, join_first

_Form = Callable[[Tensor], Tensor]
# What may follow the logits, each with its inverse. That of a softmax is right up to a constant in each row.
_FORMS: tuple[tuple[_Form, _Form], ...] = (
    (lambda logits: logits, lambda output: output),
    (lambda logits: logits.log_softmax(1), lambda output: output - output.mean(1, keepdim=True)),
    (lambda logits: logits.softmax(1), lambda output: output.log() - output.log().mean(1, keepdim=True)),
    (torch.sigmoid, torch.logit),
)
_NOT_CLASSES = ("aux", "proj", "embed")


def find_head(
    model: nn.Module, inputs: Tensor, returned: Any, linears: dict[str, Tensor], named: str | None
) -> tuple[str | None, float]:
    """Return the head's name, or None, and the number that the model multiplies its output by.

    `returned` is what the model gave for `inputs`, and `linears` has W·h + b of each linear layer, in running order.
    """
    outputs = list_outputs(returned, len(inputs))
    found: dict[str, float] = {}
    keys: dict[str, str] = {}
    for key, output in outputs.items():
        names = [name for name in reversed(linears) if linears[name].shape == output.shape and named in (None, name)]
        name = next((name for name in names if any(_is_close(form(linears[name]), output) for form, _ in _FORMS)), None)
        if name:
            found[name], keys[name] = 1.0, key
        elif names and (scale := _measure_scale(model, inputs, names[0], linears[names[0]], key, output)):
            found.setdefault(names[0], scale)
            keys.setdefault(names[0], key)
    if found:
        head = _choose_head(model, {name: keys[name] for name in linears if name in found}, linears)
        return head, found[head]
    if named:
        raise WhyoodError(
            f"the layer {named!r} is not the model's head: W·h + b there doesn't give the model's output"
            + (f"; its linear layers are {join_first(reversed(linears))}" if linears else "")
        )
    return None, 1.0


def list_outputs(returned: Any, images: int) -> dict[str, Tensor]:
    """Return each float tensor with a row for each image, flattened, under the keys or positions that lead to it."""
    tensors = ((key, tensor) for key, tensor in _list_tensors(returned, "") if tensor.is_floating_point())
    return {key: tensor.reshape(images, -1).float().cpu() for key, tensor in tensors if tensor.shape[:1] == (images,)}


def _list_tensors(value: Any, key: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Tensor):
        yield key, value
    elif isinstance(value, Mapping | tuple | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _list_tensors(item, f"{key}.{name}" if key else str(name))


def _is_close(found: Tensor, output: Tensor) -> bool:
    return bool((found - output).abs().max() <= 2e-3 * output.abs().max() + 1e-6)


def _measure_scale(
    model: nn.Module, inputs: Tensor, name: str, logits: Tensor, key: str, output: Tensor
) -> float | None:
    """Return the constant that the layer's logits are multiplied by on their way to `output`, or None if there is none.

    The model runs once more, with known values in the layer's place: on two images alone, a tanh or a division by the
    norm can look like a constant.
    """
    known = torch.linspace(-0.2, 0.1, logits.numel()).view_as(logits)
    hook = model.get_submodule(name).register_forward_hook(
        lambda _, __, own: known.to(own, copy=True).view_as(own) if own.numel() == known.numel() else own
    )
    with hook, torch.no_grad():
        answer = list_outputs(model(inputs), len(inputs)).get(key)
    if answer is None or answer.shape != known.shape:
        return None
    for form, invert in _FORMS:
        unscaled = invert(form(known.double()))
        scale = float((invert(answer.double()) * unscaled).sum() / unscaled.square().sum())
        if scale > 0 and _is_close(form(scale * known), answer) and _is_close(form(scale * logits), output):
            return scale
    return None


def _choose_head(model: nn.Module, keys: dict[str, str], linears: dict[str, Tensor]) -> str:
    """Choose among layers whose results the model returns. `keys` says under what, in running order."""
    names = list(keys)
    widths = [model.get_submodule(name).get_parameter("weight")[0].numel() for name in names]
    # A layer that is as wide as a later one's input gives that one's features.
    last = [name for number, name in enumerate(names) if linears[name].shape[1] not in widths[number + 1 :]]
    called_logits = [name for name in names if keys[name] == "logits"]
    for_classes = [name for name in last if not any(word in f"{name} {keys[name]}".lower() for word in _NOT_CLASSES)]
    heads = called_logits or for_classes or last
    if len(heads) > 1:
        raise WhyoodError(f"the model has several heads ({join_first(heads)}): name the one to use with --head-layer")
    return heads[0]

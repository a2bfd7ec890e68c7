"""Giving a library's model the first layer and the head that a user's weights were trained with."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from whyood.models.loading.checkpoint import Weights
from whyood.models.loading.matching import Selection
from whyood.models.loading.pretrained import LoadedModel


@dataclass(frozen=True)
class ChangedModel:
    """A library's model after the changes, with the weights renamed to suit it."""

    loaded: LoadedModel
    selection: Selection
    moved_head: str | None
    """Where the checkpoint has the head, if not where the library has it."""
    lost_layers: bool
    """Whether a head or an auxiliary head was taken off."""


def change_layers(loaded: LoadedModel, selection: Selection) -> ChangedModel:
    """Change the model in place, as far as the weights tell how. What they can't tell remains as a mismatch."""
    module, weights, outer = loaded.module, dict(selection.weights), selection.outer_layers
    before, moved, headless = module.state_dict().keys(), None, loaded.headless
    _resize_first_layer(module, weights)
    _remove_auxiliary_heads(module, weights)
    if _lacks_timm_head(loaded, weights):
        module.reset_classifier(0)  # type: ignore[operator]
        headless = True
    for head in _list_heads(replace(loaded, headless=headless)):
        place, stored = _find_stored_head(module, head, weights)
        if not stored and not outer:
            outer = selection.separate_head
        if not stored and _find_linear(outer) and len(outer) == 2 and "proj" not in next(iter(outer)):
            stored, outer = outer, {}
        if not stored:
            module.set_submodule(place, nn.Identity() if place == head else nn.Flatten())
            headless = True
        elif source := _find_linear(stored):
            headless = headless and not isinstance(module.get_submodule(head), nn.Identity)
            name = _set_head(module, head, place, stored[f"{source}.weight"], has_bias=len(stored) == 2)
            weights = {key: value for key, value in weights.items() if key not in stored}
            weights |= {name + key.removeprefix(source): value for key, value in stored.items()}
            moved = moved if name == source else source
    selection = replace(selection, weights=weights, outer_layers=outer)
    return ChangedModel(replace(loaded, headless=headless), selection, moved, bool(before - module.state_dict().keys()))


def _list_layers(module: nn.Module) -> list[tuple[str, nn.Conv2d | nn.Linear]]:
    return [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def _resize_first_layer(module: nn.Module, weights: Weights) -> None:
    name, layer = _list_layers(module)[0]
    stored = weights.get(f"{name}.weight")
    if stored is not None and _differs_only_along(1, stored, layer.weight):
        layer.weight = nn.Parameter(torch.empty(stored.shape))


def _differs_only_along(axis: int, first: Tensor, second: Tensor) -> bool:
    return first.ndim == second.ndim and all(first.size(n) == second.size(n) for n in range(first.ndim) if n != axis)


def _fits(key: str, expected: Tensor, weights: Weights) -> bool:
    return key.endswith("num_batches_tracked") or (key in weights and weights[key].shape == expected.shape)


def _remove_auxiliary_heads(module: nn.Module, weights: Weights) -> None:
    """Take off those that the weights lack or have changed. Only training runs them."""
    for name, child in list(module.named_children()):
        own = child.state_dict(prefix=f"{name}.")
        if name.lower().startswith("aux") and not all(_fits(key, value, weights) for key, value in own.items()):
            setattr(module, name, None)
            for key in [key for key in weights if key.startswith(f"{name}.")]:
                del weights[key]


def _list_heads(loaded: LoadedModel) -> list[str]:
    """Name the layers that give the classes. timm lists them, also where they are empty, and a DeiT may have two."""
    listed = getattr(loaded.module, "pretrained_cfg", {}).get("classifier") or ()
    layers = dict(loaded.module.named_modules())
    heads = [listed] if isinstance(listed, str) else listed
    heads = [name for name in heads if isinstance(layers.get(name), nn.Conv2d | nn.Linear | nn.Identity)]
    return heads or ([] if loaded.headless else [_list_layers(loaded.module)[-1][0]])


def _lacks_timm_head(loaded: LoadedModel, weights: Weights) -> bool:
    """Tell whether the weights lack a timm head that has more layers than the linear one, as LeViT's has a norm."""
    if not hasattr(loaded.module, "reset_classifier"):
        return False
    heads = _list_heads(loaded)
    parts = tuple(f"{head.partition('.')[0]}." for head in heads)
    own = [key for key in loaded.module.state_dict() if key.startswith(parts)]
    return any(not key.startswith(tuple(heads)) for key in own) and not any(key.startswith(parts) for key in weights)


def _find_stored_head(module: nn.Module, head: str, weights: Weights) -> tuple[str, Weights]:
    """Return the part of the model that the user may have replaced, and the weights that are in its place.

    The part is the head, or the whole `nn.Sequential` around it if the weights have none of its other layers.
    """
    parent = head.rpartition(".")[0]
    block = parent if parent and isinstance(module.get_submodule(parent), nn.Sequential) else head
    own = module.get_submodule(block).state_dict(prefix=f"{block}.")
    others = {key: value for key, value in own.items() if not key.startswith(f"{head}.")}
    stored = {key: value for key, value in weights.items() if key.startswith(f"{block}.")}
    if others and not any(_fits(key, value, stored) for key, value in others.items()):
        return block, stored
    return head, {key: value for key, value in stored.items() if key not in others}


def _find_linear(weights: Weights) -> str | None:
    """Return the name of the one linear layer or convolution that the weights are, or None if they are more."""
    name = next(iter(weights), "").rpartition(".")[0]
    weight = weights.get(f"{name}.weight")
    is_single = weights.keys() <= {f"{name}.weight", f"{name}.bias"}
    return name if is_single and weight is not None and weight.ndim > 1 else None


def _set_head(module: nn.Module, head: str, place: str, weight: Tensor, *, has_bias: bool) -> str:
    """Put a layer for `weight` at `place`, and return its name."""
    layer = module.get_submodule(head)
    if place != head:
        module.set_submodule(place, nn.Sequential(nn.Flatten(), nn.Linear(weight.size(1), len(weight), has_bias)))
        return f"{place}.1"
    if not isinstance(layer, nn.Conv2d | nn.Linear):
        module.set_submodule(head, nn.Linear(weight.size(1), len(weight), has_bias))
    elif _differs_only_along(0, weight, layer.weight):
        layer.weight = nn.Parameter(torch.empty(weight.shape))
        layer.register_parameter("bias", nn.Parameter(torch.empty(len(weight))) if has_bias else None)
    return head

"""A user's own model: an `nn.Module`, `module:factory`, or a timm or torchvision architecture with weights."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import torch
from torch import nn

from whyood.errors import UsageError, WhyoodError, first_line
from whyood.models.loading.checkpoint import (
    Weights,
    list_mismatches,
    load_strictly,
    resize_first_and_last,
    strip_prefix,
)
from whyood.models.loading.compose import from_torchvision
from whyood.models.loading.foreign_preprocess import from_timm
from whyood.models.loading.pretrained import LoadedModel
from whyood.specs import import_user_code


def is_code(model: Any) -> bool:
    """Whether `model` is the user's own Python, which a monitor can't hold."""
    return not isinstance(model, str) or (":" in model and model.rpartition(":")[2].isidentifier())


def load_code(model: Any, weights: Weights | None) -> LoadedModel:
    """Load a module, a factory or `module:factory`. The result is a copy, so that the user's module stays as found."""
    if isinstance(model, str):
        name, (location, _, attribute) = model, model.rpartition(":")
        with import_user_code(location, attribute) as found:
            module = _make_module(found, name)
    else:
        name = type(model).__name__
        module = _make_module(model, name)
    if weights is not None:
        load_strictly(module, strip_prefix(weights, module), name)
    config = getattr(module, "pretrained_cfg", None)
    return LoadedModel(module, from_timm(config) if config else None)


def _make_module(model: Any, name: str) -> nn.Module:
    try:
        module = model if isinstance(model, nn.Module) or not callable(model) else model()
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        module = _copy_without_hooks(getattr(module, "_orig_mod", module))
    except Exception as error:  # whatever the user's code raises
        raise WhyoodError(f"can't make the model {name}: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise UsageError(f"the model must be a plain nn.Module, whose layers can be read, not {type(module).__name__}")
    return module


def _copy_without_hooks(module: Any) -> Any:
    """Copy a module without the user's hooks, which would see our passes and bring their owners into the copy."""
    parts = module.modules() if isinstance(module, nn.Module) else ()
    hooks = [part._forward_hooks for part in parts]
    return copy.deepcopy(module, {id(registered): type(registered)() for registered in hooks})


def load_architecture(name: str, weights: Weights) -> LoadedModel:
    """Build torchvision's or timm's model of that name, whichever the weights fit."""
    nearest: list[tuple[int, nn.Module, Weights]] = []
    for loaded in _build_architectures(name):
        own = strip_prefix(weights, loaded.module)
        resize_first_and_last(loaded.module, own)
        nearest.append((sum(len(keys) for _, keys in list_mismatches(loaded.module, own)), loaded.module, own))
        if not nearest[-1][0]:
            break
    if not nearest:
        raise _make_unknown_error(name)
    _, module, own = min(nearest, key=lambda candidate: candidate[0])
    load_strictly(module, own, name)
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    grey = first is not None and first.weight.shape[1] == 1
    return replace(loaded, preprocess=None) if grey else loaded


def _build_architectures(name: str) -> Iterator[LoadedModel]:
    import torchvision

    if name in torchvision.models.list_models(torchvision.models):
        first_weights = next(iter(torchvision.models.get_model_weights(name)))
        yield LoadedModel(torchvision.models.get_model(name), from_torchvision(first_weights.transforms()))
    import timm

    if timm.is_model(name) and ":" not in name:
        module = timm.create_model(name)
        yield LoadedModel(module, from_timm(module.pretrained_cfg))


def find_pretrained_id(name: str) -> str:
    """The hub id of timm's published weights for an architecture that was named without any."""
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:  # an unknown tag after the dot
        raise _make_unknown_error(name) from error
    if config is not None and config.hf_hub_id:
        return str(config.hf_hub_id)
    if name in _list_architectures():
        raise UsageError(f"the architecture {name} has no published weights on the hub: give --weights")
    raise _make_unknown_error(name)


def _list_architectures() -> list[str]:
    import timm
    import torchvision

    return [*torchvision.models.list_models(torchvision.models), *timm.list_models()]


def _make_unknown_error(name: str) -> WhyoodError:
    close = get_close_matches(name, _list_architectures(), 1, 0.75)
    return WhyoodError(
        f"the model {name!r} is not a hub id (owner/name), a folder, a timm or torchvision architecture, or "
        "module:factory" + (f"; did you mean {close[0]}?" if close else "")
    )

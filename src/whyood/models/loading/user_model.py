"""A user's own code for a model: an `nn.Module`, a function that makes one, or `module:factory`."""

import copy
from typing import Any

import torch
from torch import nn

from whyood.errors import UsageError, WhyoodError, first_line
from whyood.models.loading.architecture import LoadSettings, UserWeights
from whyood.models.loading.foreign_preprocess import from_timm
from whyood.models.loading.matching import load_strictly, select_weights
from whyood.models.loading.pretrained import LoadedModel
from whyood.specs import import_user_code


def is_code(model: Any) -> bool:
    """Whether `model` is the user's own Python, which a monitor can't hold."""
    return not isinstance(model, str) or (":" in model and model.rpartition(":")[2].isidentifier())


def load_code(model: Any, weights: UserWeights | None) -> tuple[LoadedModel, LoadSettings]:
    """Load a module, a factory or `module:factory`. The result is a copy, so that the user's module stays as found."""
    if isinstance(model, str):
        name, (location, _, attribute) = model, model.rpartition(":")
        with import_user_code(location, attribute) as found:
            module = _make_module(found, name)
    else:
        name = type(model).__name__
        module = _make_module(model, name)
    settings = LoadSettings()
    if weights is not None:
        selection = select_weights(weights.checkpoint, module, prefer_averaged=weights.prefer_averaged)
        load_strictly(module, selection, name)
        settings = LoadSettings(averaged=selection.averaged)
    config = getattr(module, "pretrained_cfg", None)
    return LoadedModel(module, from_timm(config) if config else None), settings


def _make_module(model: Any, name: str) -> nn.Module:
    try:
        module = model if isinstance(model, nn.Module) or not callable(model) else model()
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        module = _copy_without_hooks(getattr(module, "_orig_mod", module))
    except Exception as error:  # whatever the user's code raises
        raise WhyoodError(f"can't make the model {name}: {type(error).__name__}: {first_line(error)}") from error
    if isinstance(module, torch.jit.ScriptModule):
        raise UsageError(
            "the layers of a TorchScript module can't be read: give its file as --weights, and its architecture or "
            "code as --model"
        )
    if not isinstance(module, nn.Module):
        raise UsageError(f"the model must be a plain nn.Module, whose layers can be read, not {type(module).__name__}")
    return module


def _copy_without_hooks(module: Any) -> Any:
    """Copy a module without the user's hooks, which would see our passes and bring their owners into the copy."""
    parts = module.modules() if isinstance(module, nn.Module) else ()
    hooks = [part._forward_hooks for part in parts]
    return copy.deepcopy(module, {id(registered): type(registered)() for registered in hooks})

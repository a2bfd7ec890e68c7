"""Loading a user's weights strictly, without running any code that the file holds."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from whyood.errors import WhyoodError, first_line, join_first
from whyood.io.atomic import StrPath

Weights = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
# A Lightning module's checkpoint also holds its loss's class weights.
_LOSSES = ("criterion", "loss")


def read_weights(path: StrPath) -> Weights:
    """The tensors of a safetensors file, a state dict, or a training checkpoint that holds one."""
    if not Path(path).is_file():
        raise WhyoodError(f"there is no weights file {path}")
    try:
        if Path(path).suffix.lower() == ".safetensors":
            return safetensors.torch.load(Path(path).read_bytes())
        with torch.serialization.safe_globals([argparse.Namespace]):
            loaded: Any = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise WhyoodError(
            f"{path} is not a state dict, or holds Python objects, which could run code: save the weights with "
            "torch.save(model.state_dict(), FILE)"
        ) from error
    except Exception as error:  # torch and safetensors raise many types on damaged files
        raise WhyoodError(f"can't read the weights {path}: {first_line(error)}") from error
    while isinstance(loaded, Mapping) and (key := next((k for k in _WRAPPERS if k in loaded), None)):
        loaded = loaded[key]
    if not (isinstance(loaded, Mapping) and loaded and all(isinstance(v, Tensor) for v in loaded.values())):
        found = f"the keys {join_first(loaded, 6)}" if isinstance(loaded, Mapping) else f"a {type(loaded).__name__}"
        raise WhyoodError(f"{path} has no state dict at its top or under {', '.join(_WRAPPERS)}; it has {found}")
    return dict(loaded)


def strip_prefix(weights: Weights, module: nn.Module) -> Weights:
    """Drop what wrappers such as DataParallel, torch.compile and Lightning put before every name."""
    names = module.state_dict().keys()
    kept = {key: value for key, value in weights.items() if key in names or not key.startswith(_LOSSES)}
    while kept and not names & kept.keys() and len({key.partition(".")[0] for key in kept}) == 1:
        kept = {key.partition(".")[2]: value for key, value in kept.items()}
        if "" in kept:
            return weights
    return kept if names & kept.keys() else weights


def resize_first_and_last(module: nn.Module, weights: Weights) -> None:
    """Give a stock architecture the weights' number of input channels and of classes."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for (name, layer), axis in zip((layers[0], layers[-1]), (1, 0), strict=True):
        stored = weights.get(f"{name}.weight")
        if stored is None or stored.ndim != layer.weight.ndim:
            continue
        if all(size == stored.shape[other] for other, size in enumerate(layer.weight.shape) if other != axis):
            layer.weight = nn.Parameter(torch.empty(stored.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(torch.empty(len(stored)))


def list_mismatches(module: nn.Module, weights: Weights) -> list[tuple[str, list[str]]]:
    """Each way in which the weights don't fit, and the tensors concerned."""
    expected = module.state_dict()
    missing = [key for key in expected if key not in weights and not key.endswith("num_batches_tracked")]
    extra = [key for key in weights if key not in expected]
    shapes = [
        f"{key} is {list(weights[key].shape)} where the model's is {list(tensor.shape)}"
        for key, tensor in expected.items()
        if key in weights and weights[key].shape != tensor.shape
    ]
    found = (("shapes differ:", shapes), ("they lack", missing), ("the model has no", extra))
    return [(problem, keys) for problem, keys in found if keys]


def load_strictly(module: nn.Module, weights: Weights, model: str) -> None:
    """Load weights into a model, or say which of them don't fit."""
    if problems := list_mismatches(module, weights):
        listed = "; ".join(f"{problem} {join_first(keys, 2)}" for problem, keys in problems)
        raise WhyoodError(f"the weights don't fit {model}: {listed}")
    module.load_state_dict(weights, strict=False)

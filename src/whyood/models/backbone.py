"""Opening whatever model a user names, and getting the same one back from a saved monitor."""

import gc
import hashlib
import logging
import os
import tempfile
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from whyood.errors import UsageError, WhyoodError
from whyood.io.atomic import StrPath, expand_home
from whyood.models.loading import user_model
from whyood.models.loading.architecture import (
    LoadSettings,
    UserWeights,
    find_pretrained_id,
    load_architecture,
    load_into_published,
)
from whyood.models.loading.checkpoint import Weights, read_checkpoint
from whyood.models.loading.foreign_preprocess import choose_preprocess
from whyood.models.loading.hub import fetch_model, read_model_files
from whyood.models.loading.pooling import get_pooling, set_pooling
from whyood.models.loading.pretrained import LoadedModel, load_folder
from whyood.models.network import Network
from whyood.models.options import Model, ModelOptions, Preprocessing
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.fingerprints import hash_weights, relative_error
from whyood.models.runtime.precision import HALVES, PRECISIONS, format_dtype, pick_hardware
from whyood.specs import suggest_keywords

log = logging.getLogger(__name__)

DEFAULT_MODEL = "facebook/dinov2-small"


@dataclass(frozen=True)
class ModelOrigin:
    """Where a model came from. A local folder's files, and weights of the user's, travel with the monitor."""

    kind: str
    """"hub", "folder", "architecture" or "code"."""
    name: str
    revision: str | None = None
    files: dict[str, bytes] | None = None
    weights: Weights | None = None

    @property
    def local(self) -> bool:
        """Whether the weights may have been trained on the user's images."""
        return self.files is not None or self.weights is not None


@dataclass(frozen=True)
class Backbone:
    """An open image model, with where it came from and the names of its outputs."""

    network: Network
    origin: ModelOrigin
    names: tuple[tuple[str, ...], ...]
    """All the names of each of the head's outputs, where the model knows them."""
    digest: str
    settings: LoadSettings = field(default_factory=LoadSettings)

    @property
    def classes(self) -> tuple[str, ...]:
        """The first name of each output."""
        return tuple(names[0] for names in self.names)

    @cached_property
    def cache_key(self) -> str:
        """A key that differs wherever the outputs could: in weights, preprocessing, layers read or arithmetic."""
        network = self.network
        parts = (self.origin.kind, self.origin.revision, self.digest, network.preprocess, network.dtype)
        key = hashlib.sha256(repr((*parts, network.device.type, network.layers.head, network.layers.map)).encode())
        key.update(repr(get_pooling(network.module)).encode())
        if self.origin.local:  # the same weights may sit in other code
            key.update(network.fingerprint.half().numpy().tobytes())
        return key.hexdigest()

    def state(self) -> dict[str, Any]:
        """Return what a monitor saves to get this model back."""
        network, layers = self.network, self.network.layers
        return {
            "origin": vars(self.origin),
            "digest": self.digest,
            "preprocess": asdict(network.preprocess),
            "head_layer": layers.head,
            "map_layer": layers.map and layers.map.name,
            "pooling": get_pooling(network.module),
            "fingerprint": network.fingerprint,
            "precision": format_dtype(network.dtype),
            **asdict(self.settings),
        }


@suggest_keywords
def open_backbone(
    model: Model | None = None,
    *,
    weights: StrPath | None = None,
    preprocess: Preprocessing | None = None,
    head_layer: str | None = None,
    map_layer: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Backbone:
    """Open an image model, downloading it if need be.

    Args:
        model: The image model: a hub id, a folder, a timm or torchvision architecture, "module:factory" or an
            `nn.Module`, which is copied. By default, DINOv2-small.
        weights: A file of your own weights for the model: safetensors, a state dict or a training checkpoint.
        preprocess: How an image becomes the model's input: "imagenet", settings such as "size=32,mean=0.5,std=0.5", a
            `Preprocess` or a torchvision `Compose`. By default, the model's own.
        head_layer: The name of the model's last linear layer. By default it is found.
        map_layer: The name of the layer that gives the last feature map. By default it is found.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.

    Returns:
        The backbone. Its `network` runs the model, and `network.head` is the model's own linear head, or None.

    Raises:
        WhyoodError: The model or the weights can't be read, or don't fit each other; or the model's answer for an
            image is random, or depends on its batch.

    Example:
        >>> network = open_backbone("timm/resnet18.a1_in1k").network
        >>> features = network.run(network.preprocess(image)[None]).features
    """
    return load_backbone(ModelOptions.from_arguments(locals()))


def load_backbone(options: ModelOptions, *, allow_int8: bool = True) -> Backbone:
    """Open the image model that `options` describe. With `allow_int8`, the precision "auto" may be int8."""
    device, dtype = pick_hardware(options.device, options.precision)
    weights = None if options.weights is None else UserWeights(read_checkpoint(options.weights), options.preprocess)
    loaded, origin, settings = _load_model(DEFAULT_MODEL if options.model is None else options.model, weights)
    digest = hash_weights(loaded.module)
    key = _make_published_key(origin, loaded, digest)
    if options.precision == "auto" and key is None:
        dtype = torch.float32  # as in production, so that the model's own features and logits can be scored
    network = Network(
        loaded.module,
        choose_preprocess(
            options.preprocess,
            loaded.preprocess,
            fault=loaded.preprocess_fault,
            retrained=None if origin.weights is None else loaded.module,
        ),
        device=device,
        dtype=dtype,
        try_int8=options.precision == "auto" and key is not None and allow_int8,
        key=key,
        head_layer=options.head_layer,
        map_layer=options.map_layer,
        headless=loaded.headless,
    )
    if options.model is not None or weights is not None:  # the default model is known to be repeatable
        network.check_repeatable()
    if origin.local and network.head is None:
        _log_missing_head(loaded, origin.name)
    names = loaded.names if network.head is not None and len(network.head) == len(loaded.names) else ()
    return Backbone(network, origin, names, digest, settings)


def _make_published_key(origin: ModelOrigin, loaded: LoadedModel, digest: str) -> str | None:
    """Return what tells a published model from all others, or None for the user's own weights or classifier."""
    if origin.weights is not None or (origin.local and not loaded.headless):
        return None
    config = (origin.files or {}).get("config.json")
    return hashlib.sha256(repr((digest, origin.revision, config, get_pooling(loaded.module))).encode()).hexdigest()


def _log_missing_head(loaded: LoadedModel, name: str) -> None:
    if loaded.headless or not any(isinstance(layer, nn.Linear) for layer in loaded.module.modules()):
        log.info("%s has no head, so its output is used as features.", name)
    else:
        log.warning(
            "No head was found in %s, since no linear layer's W·h + b gives its output. The output is used as "
            "features, and the model's own classes are not used.",
            name,
        )


def restore_backbone(state: dict[str, Any], options: ModelOptions) -> Backbone:
    """The model that `state` describes, checked against its saved outputs. `options.model` supplies own code."""
    origin, saved = ModelOrigin(**state["origin"]), PRECISIONS[state["precision"]]
    device, dtype = pick_hardware(options.device, options.precision, saved)
    preprocess = Preprocess(**state["preprocess"])
    settings = LoadSettings(**{item.name: state[item.name] for item in fields(LoadSettings) if item.name in state})
    weights = None
    if options.weights is not None:
        weights = UserWeights(read_checkpoint(options.weights), preprocess, settings)
    elif origin.weights is not None:
        weights = UserWeights({"": origin.weights}, preprocess, settings)
    loaded = _reload_model(origin, weights) if options.model is None else _load_model(options.model, weights)[0]
    digest = hash_weights(loaded.module)
    if digest != state["digest"]:
        raise WhyoodError(f"these are not the weights of {origin.name} that the monitor was fitted with: fit it again")
    set_pooling(loaded.module, state.get("pooling"))
    if choose_preprocess(options.preprocess, preprocess) != preprocess:
        raise UsageError(f"the monitor was fitted with --preprocess {preprocess}: leave the option out, or fit again")
    network = Network(
        loaded.module,
        preprocess,
        device=device,
        dtype=dtype,
        key=_make_published_key(origin, loaded, digest) if options.model is None else None,
        head_layer=state["head_layer"],
        map_layer=state["map_layer"],
        headless=state["head_layer"] is None,
    )
    if dtype == saved == torch.int8 != network.dtype:
        raise WhyoodError(
            f"{origin.name} can't run in int8 here, and the monitor's threshold holds for nothing else: install the "
            "versions of torch and onnxruntime that it was fitted with, or fit again"
        )
    if not network.matches_fingerprint(state["fingerprint"], saved):
        error = relative_error(network.fingerprint, state["fingerprint"])
        raise WhyoodError(
            f"{origin.name} gives outputs here that are {error:.1%} from those it gave when the monitor was fitted, "
            f"which would move the threshold: use the same model with --precision {state['precision']}, or fit again"
        )
    if network.dtype != saved and not (saved in HALVES and network.dtype == torch.float32):
        log.warning(
            "The monitor was fitted in %s and now runs in %s, which can move its false-alarm rate: leave --precision "
            "out.",
            format_dtype(saved),
            format_dtype(network.dtype),
        )
    return Backbone(network, origin, loaded.names, digest, settings)


def _load_model(model: Any, weights: UserWeights | None) -> tuple[LoadedModel, ModelOrigin, LoadSettings]:
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    if user_model.is_code(model):
        loaded, settings = user_model.load_code(model, weights)
        origin = ModelOrigin("code", model if isinstance(model, str) else type(loaded.module).__name__)
    elif (path := expand_home(model)).is_file():
        raise UsageError(f"{model} is a file: give it as --weights, and name its architecture with --model")
    elif weights is not None and "/" not in model and not (path / "config.json").is_file():
        (loaded, settings), origin = load_architecture(model, weights), ModelOrigin("architecture", model)
    else:
        name = model if "/" in model or path.is_dir() else find_pretrained_id(model)
        folder, revision = fetch_model(name)
        loaded, settings = _load_published(folder, weights, name)
        if revision:
            origin = ModelOrigin("hub", name, revision)
        else:
            origin = ModelOrigin("folder", folder.resolve().name, files=read_model_files(folder))
        if weights is None:
            return loaded, origin, settings
    own_weights = {key: value.cpu() for key, value in loaded.module.state_dict().items()}
    return loaded, replace(origin, weights=own_weights), settings


def _reload_model(origin: ModelOrigin, weights: UserWeights | None) -> LoadedModel:
    if origin.kind == "code":
        raise WhyoodError(
            f"this monitor runs your own model ({origin.name}), and files never import code: pass it again, "
            "with --model module:factory or Monitor.load(..., model=...)"
        )
    if origin.kind == "architecture":
        return load_architecture(origin.name, weights or UserWeights({"": {}}, None))[0]
    if origin.kind == "hub":
        return _load_published(fetch_model(origin.name, origin.revision)[0], weights, origin.name)[0]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (origin.files or {}).items():
            if name.endswith((".json", ".safetensors")):
                Path(folder, Path(name).name).write_bytes(content)
        loaded, _ = _load_published(fetch_model(folder)[0], weights, origin.name)
        _unmap_weights(loaded.module)
    return loaded


def _unmap_weights(module: nn.Module) -> None:
    """Copy a model's tensors out of the files that they are mapped from, which Windows can't delete until then."""
    for part in module.modules():
        for parameter in part.parameters(recurse=False):
            parameter.data = parameter.data.clone()
        for name, buffer in list(part.named_buffers(recurse=False)):
            setattr(part, name, buffer.clone())
    gc.collect()


def _load_published(folder: Path, weights: UserWeights | None, name: str) -> tuple[LoadedModel, LoadSettings]:
    loaded = load_folder(folder, name, retrained=weights is not None)
    return (loaded, LoadSettings()) if weights is None else load_into_published(loaded, weights, name)

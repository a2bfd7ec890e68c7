"""Opening whatever model a user names, and getting the same one back from a saved monitor."""

import hashlib
import logging
import os
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from whyood.errors import UsageError, WhyoodError
from whyood.models.loading import user_model
from whyood.models.loading.checkpoint import Weights, load_strictly, read_weights, resize_ends, without_prefix
from whyood.models.loading.foreign_preprocess import chosen_preprocess
from whyood.models.loading.hub import fetch, model_files
from whyood.models.loading.loaded import Loaded
from whyood.models.loading.pretrained import load_folder
from whyood.models.network import Network, relative_error
from whyood.models.options import ModelOptions
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.devices import PRECISIONS, name_of, pick_device, pick_dtype, weights_digest

log = logging.getLogger(__name__)

DEFAULT_MODEL = "facebook/dinov2-small"


@dataclass(frozen=True)
class Origin:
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
    network: Network
    origin: Origin
    names: tuple[tuple[str, ...], ...]
    """All the names of each of the head's outputs, where the model knows them."""
    digest: str

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(names[0] for names in self.names)

    @cached_property
    def cache_key(self) -> str:
        """Differs wherever the outputs could: weights, preprocessing, layers read, arithmetic."""
        network = self.network
        outputs = network.fingerprint  # settles the precision
        parts = (self.origin.kind, self.origin.revision, self.digest, network.preprocess, network.dtype)
        key = hashlib.sha256(repr((*parts, network.device.type, network.layers.head, network.layers.map)).encode())
        if self.origin.local:  # the same weights may sit in other code
            key.update(outputs.half().numpy().tobytes())
        return key.hexdigest()

    def state(self) -> dict[str, Any]:
        network, layers = self.network, self.network.layers
        return {
            "origin": vars(self.origin),
            "digest": self.digest,
            "preprocess": asdict(network.preprocess),
            "head_layer": layers.head,
            "map_layer": layers.map and layers.map.name,
            "fingerprint": network.fingerprint,
            "precision": name_of(network.dtype),
        }


def open_backbone(options: ModelOptions | Any = None, **settings: Any) -> Backbone:
    """Open `ModelOptions`, or a model with the other options as keywords."""
    options = options if isinstance(options, ModelOptions) else ModelOptions(options, **settings)
    device = pick_device(options.device)
    dtype = pick_dtype(options.precision, device)
    weights = None if options.weights is None else read_weights(options.weights)
    loaded, origin = _load(DEFAULT_MODEL if options.model is None else options.model, weights)
    if options.precision == "auto" and origin.weights is not None:
        dtype = torch.float32  # as in production, so that the model's own features and logits can be scored
    network = Network(
        loaded.module,
        chosen_preprocess(options.preprocess, loaded.preprocess),
        device=device,
        dtype=dtype,
        head_layer=options.head_layer,
        map_layer=options.map_layer,
        headless=loaded.headless,
    )
    names = loaded.names if network.head is not None and len(network.head) == len(loaded.names) else ()
    return Backbone(network, origin, names, weights_digest(loaded.module))


def restore_backbone(state: dict[str, Any], options: ModelOptions) -> Backbone:
    """The model that `state` describes, checked against its saved outputs. `options.model` supplies own code."""
    origin, device = Origin(**state["origin"]), pick_device(options.device)
    saved = PRECISIONS[state["precision"]]
    dtype = saved if options.precision == "auto" else pick_dtype(options.precision, device)
    weights = origin.weights if options.weights is None else read_weights(options.weights)
    if options.model is not None:
        loaded, _ = _load(options.model, weights)
    else:
        loaded = _reload(origin, weights)
    digest = weights_digest(loaded.module)
    if digest != state["digest"]:
        raise WhyoodError(f"these are not the weights of {origin.name} that the monitor was fitted with: fit it again")
    preprocess = Preprocess(**state["preprocess"])
    if chosen_preprocess(options.preprocess, preprocess) != preprocess:
        raise UsageError(f"the monitor was fitted with --preprocess {preprocess}: leave the option out, or fit again")
    network = Network(
        loaded.module,
        preprocess,
        device=device,
        dtype=dtype,
        head_layer=state["head_layer"],
        map_layer=state["map_layer"],
        headless=state["head_layer"] is None,
    )
    if not network.gives(state["fingerprint"], saved):
        error = relative_error(network.fingerprint, state["fingerprint"])
        raise WhyoodError(
            f"{origin.name} gives outputs here that are {error:.1%} from those it gave when the monitor was fitted, "
            f"which would move the threshold: use the same model with --precision {state['precision']}, or fit again"
        )
    if network.dtype != saved:
        log.warning(
            "The monitor was fitted in %s and now runs in %s, which can move its false-alarm rate: %s.",
            name_of(saved),
            name_of(network.dtype),
            f"fit again with --precision {name_of(network.dtype)}" if dtype == saved else "leave --precision out",
        )
    return Backbone(network, origin, loaded.names, digest)


def _load(model: Any, weights: Weights | None) -> tuple[Loaded, Origin]:
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    if user_model.is_code(model):
        loaded = user_model.load_code(model, weights)
        origin = Origin("code", model if isinstance(model, str) else type(loaded.module).__name__)
    elif Path(model).is_file():
        raise UsageError(f"{model} is a file: give it as --weights, and name its architecture with --model")
    elif weights is not None and "/" not in model and not Path(model, "config.json").is_file():
        loaded, origin = user_model.load_architecture(model, weights), Origin("architecture", model)
    else:
        name = model if "/" in model or Path(model).is_dir() else user_model.pretrained_id(model)
        folder, revision = fetch(name)
        loaded = _published(folder, weights, name)
        if revision:
            origin = Origin("hub", name, revision)
        else:
            origin = Origin("folder", folder.resolve().name, files=model_files(folder))
        if weights is None:
            return loaded, origin
    return loaded, replace(origin, weights={key: value.cpu() for key, value in loaded.module.state_dict().items()})


def _reload(origin: Origin, weights: Weights | None) -> Loaded:
    if origin.kind == "code":
        raise WhyoodError(
            f"this monitor runs your own model ({origin.name}), and files never import code: pass it again, "
            "with --model module:factory or Monitor.load(..., model=...)"
        )
    if origin.kind == "architecture":
        return user_model.load_architecture(origin.name, weights or {})
    if origin.kind == "hub":
        return _published(fetch(origin.name, origin.revision)[0], weights, origin.name)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in (origin.files or {}).items():
            if name.endswith((".json", ".safetensors")):
                Path(folder, Path(name).name).write_bytes(content)
        return _published(fetch(folder)[0], weights, origin.name)


def _published(folder: Path, weights: Weights | None, name: str) -> Loaded:
    """The model in `folder`. With weights of the user's, its classes are not the published ones."""
    loaded = load_folder(folder, name, retrained=weights is not None)
    if weights is None:
        return loaded
    weights = without_prefix(weights, loaded.module)
    resize_ends(loaded.module, weights)
    load_strictly(loaded.module, weights, name)
    return replace(loaded, names=())

"""A timm, torchvision or published model, with a user's weights in it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from torch import nn

from whyood.errors import UsageError, WhyoodError
from whyood.models.loading import inception
from whyood.models.loading.changed_layers import ChangedModel, change_layers
from whyood.models.loading.checkpoint import Checkpoint
from whyood.models.loading.compose import from_torchvision
from whyood.models.loading.foreign_preprocess import choose_preprocess, from_timm
from whyood.models.loading.matching import list_mismatches, load_strictly, select_weights
from whyood.models.loading.pretrained import LoadedModel
from whyood.models.options import Preprocessing
from whyood.models.preprocess import Preprocess

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadSettings:
    """What was decided when a user's weights were first loaded. A monitor saves it, so that it is not decided again."""

    averaged: bool = False
    """Whether a checkpoint's averaged weights were taken."""
    library: str | None = None
    """"torchvision" or "timm". With None, the first that the weights fit."""
    resized: bool = False
    """Whether the model is built for the preprocessing's size, and not for its published one."""
    transform_input: bool = False


@dataclass(frozen=True)
class UserWeights:
    """A user's checkpoint and preprocessing, with the settings that a monitor saved for them, if any."""

    checkpoint: Checkpoint
    preprocess: Preprocessing | None
    saved: LoadSettings | None = None

    @property
    def prefer_averaged(self) -> bool:
        """Whether averaged weights are taken where the checkpoint has both kinds."""
        return self.saved is None or self.saved.averaged


def load_architecture(name: str, weights: UserWeights) -> tuple[LoadedModel, LoadSettings]:
    """Build torchvision's or timm's model of that name, whichever the weights fit with the fewest changes."""
    candidates = []
    for built, settings in _build_candidates(name, weights):
        changed = _change_model(built, weights)
        mismatches = sum(len(keys) for _, keys in list_mismatches(changed.loaded.module, changed.selection))
        candidates.append(((mismatches, changed.lost_layers), changed, settings))
        # Both libraries drop a head in the same way, but only timm's Inception comes without an auxiliary one.
        if not mismatches and not (changed.lost_layers and name in inception.ARCHITECTURES):
            break
    if not candidates:
        raise _make_unknown_error(name)
    _, changed, settings = min(candidates, key=lambda candidate: candidate[0])
    loaded = _load_changed_model(changed, name)
    first = next((layer for layer in loaded.module.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.weight.shape[1] == 1:
        loaded = replace(loaded, preprocess=None)
    settings = replace(settings, averaged=changed.selection.averaged)
    if name in inception.ARCHITECTURES and weights.saved is None:
        return _settle_transform_input(name, loaded, settings, weights)
    return loaded, settings


def load_into_published(loaded: LoadedModel, weights: UserWeights, name: str) -> tuple[LoadedModel, LoadSettings]:
    """Put a user's weights in a published model. Its classes are then not the published ones."""
    changed, module, size = _change_model(loaded, weights), loaded.module, None
    takes_any_size = getattr(module, "dynamic_img_size", False) and not _has_other_positions(changed)
    if hasattr(module, "set_input_size") and not takes_any_size and (size := _find_other_size(loaded, weights)):
        module.set_input_size(img_size=size)  # type: ignore[operator]
    settings = LoadSettings(averaged=changed.selection.averaged, resized=bool(size))
    return replace(_load_changed_model(changed, name), names=()), settings


def _change_model(loaded: LoadedModel, weights: UserWeights) -> ChangedModel:
    selection = select_weights(weights.checkpoint, loaded.module, prefer_averaged=weights.prefer_averaged)
    return change_layers(loaded, selection)


def _has_other_positions(changed: ChangedModel) -> bool:
    """Tell whether the weights' position embeddings are for another number of patches than the model's."""
    own, stored = changed.loaded.module.state_dict(), changed.selection.weights
    shapes = ((own[key].shape, stored[key].shape) for key in own if "pos" in key and key in stored)
    return any(first != second and first[-1:] == second[-1:] for first, second in shapes)


def _load_changed_model(changed: ChangedModel, name: str) -> LoadedModel:
    if _has_other_positions(changed):
        advice = ". They are for another input size: give it, as in --preprocess size=384; or else"
    else:
        advice = ". Weights don't record activations or strides, so for a head of several layers or any other change,"
    advice += " build the model in a function, and give --model file.py:factory"
    load_strictly(changed.loaded.module, changed.selection, name, advice)
    if changed.moved_head:
        log.info("Using the checkpoint's %s as the head, straight after the features.", changed.moved_head)
    return changed.loaded


def _settle_transform_input(
    name: str, loaded: LoadedModel, settings: LoadSettings, weights: UserWeights
) -> tuple[LoadedModel, LoadSettings]:
    preprocess = choose_preprocess(weights.preprocess, loaded.preprocess, retrained=loaded.module)
    if settings.library == "timm" and set(preprocess.std) == {0.5}:  # timm has the rescaling in its preprocessing
        return loaded, settings
    rescales = inception.infer_transform_input(loaded.module, preprocess, name)
    log.info("Building %s with transform_input=%s, as its first batch norm's statistics suggest.", name, rescales)
    if not rescales:
        return loaded, settings
    settings = replace(settings, library="torchvision", transform_input=True)
    return load_architecture(name, UserWeights({"": loaded.module.state_dict()}, preprocess, settings))[0], settings


def _build_candidates(name: str, weights: UserWeights) -> Iterator[tuple[LoadedModel, LoadSettings]]:
    """Build each library's model; if its layers depend on the input size, first for the size that is asked."""
    saved = weights.saved or LoadSettings()
    for library, build in (("torchvision", _build_torchvision), ("timm", _build_timm)):
        settings = replace(saved, library=library, resized=False)
        if saved.library in (None, library) and (published := build(name, settings, None)):
            size = _find_other_size(published, weights) if _has_fixed_size(name, published.module) else None
            if size and (resized := build(name, settings, size)):
                yield resized, replace(settings, resized=True)
            yield published, settings


def _has_fixed_size(name: str, module: nn.Module) -> bool:
    config = getattr(module, "pretrained_cfg", None)
    return bool(config.get("fixed_input_size")) if config else name.startswith("vit_")


def _find_other_size(published: LoadedModel, weights: UserWeights) -> tuple[int, int] | None:
    """Return the input size to build the model for, or None for its published one."""
    if published.preprocess is None or (weights.saved and not weights.saved.resized):
        return None
    size = choose_preprocess(weights.preprocess, Preprocess(published.preprocess.size)).size
    return None if size == published.preprocess.size else size


def _build_torchvision(name: str, settings: LoadSettings, size: tuple[int, int] | None) -> LoadedModel | None:
    import torchvision

    if name not in torchvision.models.list_models(torchvision.models):
        return None
    options: dict[str, Any] = {}
    if name in inception.ARCHITECTURES:
        options = {"transform_input": settings.transform_input, "init_weights": False}
    elif size:
        if size[0] != size[1] or size[0] % int(name.rpartition("_")[2]):
            raise UsageError(f"{name} takes a square input of whole patches, not {size[0]} x {size[1]}")
        options = {"image_size": size[0]}
    first_weights = next(iter(torchvision.models.get_model_weights(name)))
    return LoadedModel(torchvision.models.get_model(name, **options), from_torchvision(first_weights.transforms()))


def _build_timm(name: str, _: LoadSettings, size: tuple[int, int] | None) -> LoadedModel | None:
    import timm

    if not timm.is_model(name) or ":" in name:
        return None
    try:
        module = timm.create_model(name, img_size=size)  # timm leaves out a setting that is None
    except (AssertionError, ValueError, RuntimeError) as error:
        raise UsageError(f"timm can't build {name}{f' for inputs of {size}' if size else ''}: {error}") from error
    return LoadedModel(module, from_timm(module.pretrained_cfg))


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

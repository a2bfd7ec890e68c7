"""Choosing a model's `Preprocess`, from what the user gives and what its library says."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from whyood.errors import UsageError
from whyood.models.loading.compose import from_torchvision
from whyood.models.preprocess import Preprocess


class UnknownPreprocessError(UsageError):
    """Neither the user nor the model says how its inputs are made."""


def choose_preprocess(
    given: Any, own: Preprocess | None, *, fault: str | None = None, retrained: nn.Module | None = None
) -> Preprocess:
    """Choose what the user asked for, on top of the model's own preprocessing.

    Args:
        given: A `Preprocess`, its settings as text, a torchvision transform, or None.
        own: The model's own, if it is known.
        fault: Why the model's own is not known, if it has one. Text must then leave nothing to it.
        retrained: The module, if its weights are the user's, who may have trained it at another size than `own`.
    """
    if isinstance(given, Preprocess):
        return given
    if given is not None and not isinstance(given, str):
        return from_torchvision(given, own if retrained is None else retrained)
    if fault and not (given and Preprocess.is_complete(given)):
        raise UsageError(f"{fault}. To go on without it, give --preprocess with a size, mean and std")
    if given is not None:
        return Preprocess.parse(given, own)
    if own is None:
        raise UnknownPreprocessError(
            "say how this model's inputs are made, as in --preprocess imagenet or --preprocess "
            "size=32,mean=0.5,std=0.5 (preprocess= in Python)"
        )
    return own


def from_timm(config: Mapping[str, Any]) -> Preprocess:
    """The evaluation transform of a timm `pretrained_cfg`."""
    channels, height, width = config["input_size"]
    share = config.get("crop_pct") or 0.875
    scaled = int(height / share), int(width / share)
    resize = scaled[0] if height == width and config.get("crop_mode") != "squash" else scaled
    mean, std = config["mean"][:channels], config["std"][:channels]
    return Preprocess((height, width), resize, config["interpolation"], mean, std, channels)

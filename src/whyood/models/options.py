"""Everything that a user can say about the models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from whyood.io.atomic import StrPath


@dataclass(frozen=True)
class ModelOptions:
    """docs/models.md describes each. They are the keywords of `Monitor` and the options of the commands."""

    model: Any = None
    """A hub id, a folder, an architecture's name, `module:factory` or an `nn.Module`. None is DINOv2-small."""
    weights: StrPath | None = None
    preprocess: Any = None
    """A `Preprocess`, its settings as text, or a torchvision `Compose`."""
    classes: StrPath | Sequence[str] | None = None
    """Names for the model's outputs, in order."""
    probe: bool = False
    """Fit a new head to the labels, even where the model has one."""
    head_layer: str | None = None
    map_layer: str | None = None
    object_model: str | None = None
    vocabulary: StrPath | Sequence[str] | None = None
    detections: StrPath | None = None
    device: str = "auto"
    precision: str = "auto"
    cache: bool = True
    ray: str | None = None
    """The address of a running Ray cluster, or "auto" for the one that this machine belongs to."""

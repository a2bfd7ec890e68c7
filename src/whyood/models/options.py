"""Everything that a user can say about the models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch import nn

from whyood.io.atomic import StrPath
from whyood.models.preprocess import Preprocess

type Model = StrPath | nn.Module | Callable[[], nn.Module]
"""A hub id, a folder, an architecture's name, `module:factory`, a module, or a function that makes one."""

type Preprocessing = Preprocess | str | Callable[..., Any]
"""A `Preprocess`, its settings as text, or a torchvision `Compose`."""

type NameList = StrPath | Sequence[str]
"""Names, or a file that lists them."""


@dataclass(frozen=True)
class ModelOptions:
    """The keywords of `Monitor` that concern the models, which its docstring describes, as one value."""

    model: Model | None = None
    weights: StrPath | None = None
    preprocess: Preprocessing | None = None
    classes: NameList | None = None
    probe: bool = False
    head_layer: str | None = None
    map_layer: str | None = None
    object_model: str | None = None
    vocabulary: NameList | None = None
    detections: StrPath | None = None
    device: str = "auto"
    precision: str = "auto"
    cache: bool = True
    ray: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> ModelOptions:
        """Pick the options out of a public function's arguments, as `locals()` gives them."""
        return cls(**{item.name: arguments[item.name] for item in fields(cls) if item.name in arguments})

"""A model as its library made it, and what the library knows about it."""

from dataclasses import dataclass

from torch import nn

from whyood.models.preprocess import Preprocess


@dataclass(frozen=True)
class Loaded:
    """`names` has all the names of each output, the one to show first; it is empty where none are known."""

    module: nn.Module
    preprocess: Preprocess | None = None
    names: tuple[tuple[str, ...], ...] = ()
    headless: bool = False

"""The one type between models and detectors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor

from whyood.signals.detections import Detections


class Need(Flag):
    """What a detector reads. Nothing else is computed or kept for it."""

    NOTHING = 0
    FEATURES = auto()
    LOGITS = auto()
    MAPS = auto()
    OBJECTS = auto()
    PIXELS = auto()
    """The detector goes back to the model, for gradients or augmentation."""
    LABELS = auto()
    """Classes of the images that it is fitted on; predicted ones stand in where there are none."""
    HEAD = auto()
    """The weights of the linear head."""


@dataclass(frozen=True)
class Tap:
    """A request for inner layers, each reduced while the model runs.

    Args:
        key: Its name in `Signals.taps`. Equal keys must mean equal requests.
        reduce: Takes one layer's float32 map (images, channels, height, width), and returns a tensor with a row for
            each image.
        layers: Names of modules, positions in `Network.stages`, depths above 0.0 and up to 1.0 among those stages, or
            "pixels" for the input with 1 as white. With None, every stage.
        cached: Whether its results are kept on disk between runs. The key must then change whenever `reduce` does.
        zoomed: Whether it reads a second, finer pass over the image, and is absent where a monitor makes none.
            `reduce` then takes a list of all its layers' maps, and returns (images, rows, columns, values).

    Example:
        >>> Tap("channel means 1", lambda maps: maps.mean((2, 3)), layers=(0.5,))
    """

    key: str
    reduce: Callable[[Any], Tensor]
    layers: tuple[str | int | float, ...] | None = None
    cached: bool = False
    zoomed: bool = False


@dataclass(frozen=True, eq=False)
class Signals:
    """What the models made of N images. Tensors are on the CPU, with a row for each image."""

    features: Tensor | None = None
    """(N, D) float32: the pooled features, which are the head's input."""
    logits: Tensor | None = None
    """(N, K) float32."""
    maps: Tensor | None = None
    """(N, C, H, W) in the model's precision, or bfloat16 for int8: the last feature map, without class tokens."""
    pixels: Tensor | None = None
    """(N, C, H, W): the model's input before normalisation; uint8, or float32 with 1 as white."""
    taps: Mapping[str, Sequence[Tensor]] = field(default_factory=dict)
    """For each `Tap.key`, a tensor a layer."""
    objects: Sequence[Detections] | None = None
    labels: Tensor | None = None
    """(N,) int64 class numbers, which index `logits` where there are any."""
    digests: Tensor | None = None
    """(N,) int64 hashes of the images' content."""
    grey16: Tensor | None = None
    """(N, 256) uint8: each whole frame at 16 x 16 in grey, for telling near-duplicates."""
    groups: Tensor | None = None
    """(N,) int64. Images with one number are not independent, and stay on one side of any split."""
    paths: Sequence[str] | None = None
    thumbnails: Sequence[bytes] | None = None
    """Small JPEGs of the whole frames."""

    def columns(self) -> dict[str, Any]:
        """The fields that are present, `taps` aside."""
        present = ((item.name, getattr(self, item.name)) for item in fields(self) if item.name != "taps")
        return {name: column for name, column in present if column is not None}

    def __len__(self) -> int:
        tapped = (layer for layers in self.taps.values() for layer in layers)
        return next((len(column) for column in (*self.columns().values(), *tapped)), 0)

    def __getitem__(self, rows: slice | Tensor | Sequence[int]) -> Signals:
        """Return some rows. A slice shares memory; row numbers make a copy."""
        index = rows if isinstance(rows, slice) else torch.as_tensor(rows, dtype=torch.int64)

        def pick(column: Any) -> Any:
            if isinstance(column, Tensor):
                return column[index] if isinstance(index, slice) else column.index_select(0, index)
            numbers = range(len(column))[index] if isinstance(index, slice) else index.tolist()
            return [column[number] for number in numbers]

        taps = {key: [pick(layer) for layer in layers] for key, layers in self.taps.items()}
        return Signals(**{name: pick(column) for name, column in self.columns().items()}, taps=taps)

    def only(self, needs: Need, taps: Sequence[Tap] = ()) -> Signals:
        """Return the signals without the large fields that aren't asked for."""
        large = (Need.FEATURES, Need.LOGITS, Need.MAPS, Need.PIXELS, Need.OBJECTS)
        dropped: dict[str, Any] = {str(need.name).lower(): None for need in large if need not in needs}
        return replace(self, **dropped, taps=self.pick_taps(taps))

    def pick_taps(self, taps: Sequence[Tap]) -> dict[str, Sequence[Tensor]]:
        """Return the values of some taps, by key. A zoomed one may be absent."""
        return {tap.key: self.taps[tap.key] for tap in taps if tap.key in self.taps or not tap.zoomed}

    def list_model_outputs(self) -> list[Tensor]:
        """The tensors that came out of a model."""
        tapped = (layer for layers in self.taps.values() for layer in layers)
        return [tensor for tensor in (self.features, self.logits, self.maps, *tapped) if tensor is not None]

    def find_finite_rows(self) -> Tensor:
        """Which images have no NaN or infinity. A sum finds either, much faster than a test of each value."""
        sums = [
            tensor.flatten(1).sum(1, dtype=torch.float32) for tensor in self.list_model_outputs() if tensor.ndim > 1
        ]
        return torch.stack(sums).isfinite().all(0) if sums else torch.ones(len(self), dtype=torch.bool)

    def require(self, name: str) -> Tensor:
        """A tensor field that the caller has declared as a need."""
        column = getattr(self, name)
        if column is None:
            raise LookupError(f"these signals have no {name}: add it to the detector's needs")
        return column

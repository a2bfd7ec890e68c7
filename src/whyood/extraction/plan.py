"""What is made of one image: it is decoded once, and goes through each model once. Here or on a cluster's worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from whyood.errors import ImageError, UsageError
from whyood.images import decode, thumbnail
from whyood.images.decoding.decode import digest, sketch
from whyood.images.sample import Preprocessed
from whyood.models.network import Network
from whyood.models.preprocess import to_image, to_pixels
from whyood.signals.detections import ObjectFinder
from whyood.signals.signals import Need, Signals, Tap

Transform = Callable[[Image.Image, int], Image.Image]
"""Changes an image once it is resized, before any crop. The number is its digest, to seed randomness."""
Finish = Callable[[Tensor, int], Tensor]
"""Changes the final uint8 pixels (channels, height, width) into float32 ones, with 1 as white."""

_LEAST_SIDE = 160


@dataclass(frozen=True)
class Request:
    needs: Need = Need.FEATURES
    taps: Sequence[Tap] = ()
    thumbnails: bool = False
    transform: Transform | None = None
    finish: Finish | None = None

    @property
    def changes(self) -> bool:
        return bool(self.transform or self.finish)


@dataclass
class Item:
    """One image on its way. `data` is what to decode, until that is done, and `values` are what is known by name."""

    path: str
    data: Any
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Maker:
    """`decode` works on one image in a decoding thread, and `run` on a batch. Each adds only what is missing."""

    network: Network | None
    finder: ObjectFinder | None
    request: Request

    @cached_property
    def side(self) -> int:
        sides = (self.network and self.network.preprocess.side, self.finder and self.finder.side)
        return max(_LEAST_SIDE, *(side or 0 for side in sides))

    @cached_property
    def names(self) -> list[str]:
        request = self.request
        optional = {"thumbnails": request.thumbnails, "objects": self.finder, "pixels": Need.PIXELS in request.needs}
        return ["digests", "sketches", *self._from_network, *(name for name, asked in optional.items() if asked)]

    @cached_property
    def _from_network(self) -> list[str]:
        maps = ["maps"] if Need.MAPS in self.request.needs else []
        return ["features", *maps, *(f"tap {tap.key}" for tap in self.request.taps)] if self.network else []

    def missing(self, item: Item) -> list[str]:
        return [name for name in self.names if name not in item.values]

    def decode(self, item: Item) -> None:
        data, item.data = item.data, None
        if not self.missing(item):
            return
        values, transform, finish = item.values, self.request.transform, self.request.finish
        preprocess = self.network.preprocess if self.network else None
        if isinstance(data, Preprocessed):
            if preprocess is None or self.finder or self.request.changes:
                raise UsageError("object detectors and perturbations need images, not preprocessed tensors")
            if data.tensor.shape != (shape := (preprocess.channels, *preprocess.size)):
                raise ImageError(f"a preprocessed tensor must have the shape {shape}, not {tuple(data.tensor.shape)}")
            values["pixels"] = preprocess.denormalise(data.tensor)
            picture = decode(to_image(values["pixels"].nan_to_num()))
        else:
            picture = decode(data, self.side)
        image, hashed = picture.image, digest(picture.image)
        values["digests"] = torch.tensor(hashed)
        values["sketches"] = torch.from_numpy(sketch(image))
        if self.request.thumbnails and "thumbnails" not in values:
            values["thumbnails"] = thumbnail(image)
        if preprocess and "pixels" not in values:
            resized = preprocess.resized(image)
            pixels = preprocess.cropped(transform(resized, hashed) if transform else resized)
            values["pixels"] = finish(pixels, hashed) if finish else pixels
        if self.finder and "objects" not in values:
            image = transform(image, hashed) if transform else image
            image = to_image(finish(to_pixels(image), hashed)) if finish else image
            values["unfound"] = self.finder.prepare(image, picture.size, item.path)

    def run(self, items: Sequence[Item]) -> None:
        if self.network and (unseen := [i for i in items if any(n not in i.values for n in self._from_network)]):
            pixels = _stack_pixels([item.values["pixels"] for item in unseen])
            signals = self.network.run(pixels, self.request.needs, self.request.taps)
            columns: dict[str, Any] = {name: getattr(signals, name) for name in ("features", "maps")}
            for key, layers in signals.taps.items():
                columns[f"tap {key}"] = [list(own) for own in zip(*layers, strict=True)]
            for name in self._from_network:
                for item, value in zip(unseen, columns[name], strict=True):
                    item.values[name] = value
        if self.finder and (unfound := [item for item in items if "unfound" in item.values]):
            for item, found in zip(unfound, self.finder([i.values.pop("unfound") for i in unfound]), strict=True):
                item.values["objects"] = found

    def stacked(self, items: Sequence[Item]) -> Signals:
        if not items:
            return Signals()
        columns: dict[str, Any] = {"paths": [item.path for item in items], "taps": {}}
        for name in self.names:
            values = [item.values[name] for item in items]
            if name.startswith("tap "):
                columns["taps"][name[4:]] = [torch.stack(layer) for layer in zip(*values, strict=True)]
            elif name == "pixels":
                columns[name] = _stack_pixels(values)
            else:
                columns[name] = torch.stack(values) if isinstance(values[0], Tensor) else values
        return Signals(**columns)


def _stack_pixels(pixels: list[Tensor]) -> Tensor:
    if len({image.dtype for image in pixels}) > 1:
        raise UsageError("the inputs mix preprocessed tensors with images: give one kind")
    return torch.stack(pixels)

"""From a source of images to `Signals`: each image is decoded once and goes through each model once, or is cached."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from whyood import progress
from whyood.errors import ImageError, UsageError
from whyood.images import ImageBatch, Picture, Sample, Source, decode, stream, thumbnail
from whyood.images.decode import contents, digest, sketch
from whyood.images.sample import Preprocessed
from whyood.models import records
from whyood.models.backbone import Backbone
from whyood.models.cache import Cache
from whyood.models.detections import ObjectFinder
from whyood.models.preprocess import to_image, to_pixels
from whyood.models.signals import Need, Signals, Tap

Transform = Callable[[Image.Image, int], Image.Image]
"""Changes an image once it is resized, before any crop. The number is its digest, to seed randomness."""
Finish = Callable[[Tensor, int], Tensor]
"""Changes the final uint8 pixels (channels, height, width) into float32 ones, with 1 as white."""

# Raise this when decoding or a record's layout changes, so that older entries are not read.
_CACHE_VERSION = 1
_CACHE_FROM = 8  # images; for fewer, a write to disk costs too large a share
_LEAST_SIDE = 160
_BATCH = 32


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
class Extracted:
    """Consecutive inputs, each with its error or None. `signals` has a row for each input without an error.

    The `data` of such a sample is fit to be decoded again, and small.
    """

    samples: list[Sample]
    errors: list[str | None]
    signals: Signals

    @property
    def readable(self) -> list[Sample]:
        return [sample for sample, error in zip(self.samples, self.errors, strict=True) if error is None]


@dataclass
class _Item:
    """One image on its way: its values by name, and the cache keys of those that the cache lacks."""

    data: Any
    values: dict[str, Any] = field(default_factory=dict)
    unsaved: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Extractor:
    backbone: Backbone | None
    finder: ObjectFinder | None = None
    cache: bool = True

    def run(self, source: Source, request: Request) -> Iterator[Extracted]:
        job = _Job(self.backbone, self.finder if Need.OBJECTS in request.needs else None, request)
        if self.cache and not request.changes and (source.total is None or source.total >= _CACHE_FROM):
            job.use_cache()
        size = max(_BATCH, self.backbone.network.appetite if self.backbone else 0)
        try:
            with progress.task(f"Reading {source.name}", source.total) as advance:
                for batch in stream(source, job.prepare, size):
                    yield job.finish(batch)
                    advance(len(batch.samples))
        finally:
            if job.cache:
                job.cache.close()


@dataclass
class _Job:
    """`prepare` works on one image in a decoding thread, and `finish` runs the models on a batch."""

    backbone: Backbone | None
    finder: ObjectFinder | None
    request: Request
    cache: Cache | None = None
    keys: dict[str, bytes] = field(default_factory=dict)
    """For each value that can be cached, all that it depends on besides the image."""

    @cached_property
    def side(self) -> int:
        sides = (self.backbone and self.backbone.network.preprocess.side, self.finder and self.finder.side)
        return max(_LEAST_SIDE, *(side or 0 for side in sides))

    @cached_property
    def model_names(self) -> list[str]:
        """The values that come from the backbone."""
        maps = ["maps"] if Need.MAPS in self.request.needs else []
        return ["features", *maps, *(f"tap {tap.key}" for tap in self.request.taps)] if self.backbone else []

    @cached_property
    def names(self) -> list[str]:
        request = self.request
        optional = {"thumbnails": request.thumbnails, "objects": self.finder, "pixels": Need.PIXELS in request.needs}
        return ["digests", "sketches", *self.model_names, *(name for name, asked in optional.items() if asked)]

    def use_cache(self) -> None:
        makers: dict[str, Any] = dict.fromkeys(("digests", "sketches", "thumbnails"), "decoder")
        if self.backbone:
            makers |= dict.fromkeys(("features", "maps"), self.backbone.cache_key)
            makers |= {f"tap {t.key}": (self.backbone.cache_key, t.layers) for t in self.request.taps if t.cached}
        makers["objects"] = self.finder and self.finder.cache_key
        self.keys = {n: repr((_CACHE_VERSION, self.side, n, makers[n])).encode() for n in self.names if makers.get(n)}
        self.cache = Cache()

    def prepare(self, sample: Sample) -> _Item:
        item, data = _Item(sample.data), sample.data
        if self.cache and not isinstance(data, Preprocessed):
            data, content = contents(data, self.side)
            keys = {name: hashlib.sha256(content + key).digest()[:16] for name, key in self.keys.items()}
            found = self.cache.get(list(keys.values()))
            item.values = {name: records.decode(found[key]) for name, key in keys.items() if key in found}
            item.unsaved = {name: key for name, key in keys.items() if key not in found}
        elif not isinstance(data, Path | bytes | Preprocessed):
            data = decode(data, self.side)
        if isinstance(data, Picture):
            item.data = data
        if any(name not in item.values for name in self.names):
            self._decode(item, data, sample.path)
        return item

    def _decode(self, item: _Item, data: Any, path: str) -> None:
        values, transform, finish = item.values, self.request.transform, self.request.finish
        preprocess = self.backbone.network.preprocess if self.backbone else None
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
            values["unfound"] = self.finder.prepare(image, picture.size, path)

    def finish(self, batch: ImageBatch[_Item]) -> Extracted:
        self._run_backbone([item for item in batch.ready if any(n not in item.values for n in self.model_names)])
        if self.finder and (unfound := [item for item in batch.ready if "unfound" in item.values]):
            for item, found in zip(unfound, self.finder([i.values["unfound"] for i in unfound]), strict=True):
                item.values["objects"] = found
        if self.cache and any(item.unsaved for item in batch.ready):
            self.cache.put([(key, records.encode(i.values[n])) for i in batch.ready for n, key in i.unsaved.items()])

        places = [place for place, error in enumerate(batch.errors) if error is None]
        signals = self._stacked(batch.ready, [batch.samples[place].path for place in places])
        finite = signals.finite_rows()
        for place, item, usable in zip(places, batch.ready, finite.tolist(), strict=True):
            batch.samples[place].data = item.data
            if not usable:
                batch.errors[place] = "the model's output for this image is not finite"
        return Extracted(batch.samples, batch.errors, signals if finite.all() else signals[finite.nonzero()[:, 0]])

    def _run_backbone(self, items: list[_Item]) -> None:
        if not (self.backbone and items):
            return
        pixels = _stack_pixels([item.values["pixels"] for item in items])
        signals = self.backbone.network.run(pixels, self.request.needs, self.request.taps)
        for row, item in enumerate(items):
            item.values["features"] = signals.require("features")[row]
            if signals.maps is not None:
                item.values["maps"] = signals.maps[row]
            item.values |= {f"tap {key}": [layer[row] for layer in layers] for key, layers in signals.taps.items()}

    def _stacked(self, items: list[_Item], paths: list[str]) -> Signals:
        if not items:
            return Signals()
        columns: dict[str, Any] = {"paths": paths, "taps": {}}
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

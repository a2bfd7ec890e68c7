"""What is computed for each image, and how. A cluster's workers are sent this, and nothing else of extraction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from whyood.errors import ImageError, UsageError
from whyood.extraction.input_rules import InputRules
from whyood.extraction.inputs import Change, check_normalisation, make_finder_input, make_pixels, recover_pixels
from whyood.extraction.record import Batch, Output, Record, select_readable
from whyood.images import Picture, decode, make_thumbnail
from whyood.images.cropping import crop_box
from whyood.images.decoding.decode import (
    THUMBNAIL_SIDE,
    compute_checksum,
    decode_for_sides,
    hash_pixels,
    make_grey16,
    read_encoded,
)
from whyood.images.locations import Location
from whyood.images.prefetch import prefetch
from whyood.images.sample import Preprocessed
from whyood.models.network import Network
from whyood.models.objects.finder import ObjectFinder
from whyood.models.preprocess import to_image
from whyood.signals.signals import Need, Signals, Tap

_PICTURE_SIDE = 448
_ZOOMED_PICTURE_SIDE, _ZOOMED_THUMBNAIL_SIDE = 1024, 576  # a close-up of a small defect needs more pixels
_FROM_NETWORK = frozenset({"features", "map", "taps"})


@dataclass(frozen=True)
class ExtractionPlan:
    """The models that images go through, and the outputs that are kept.

    Each output comes from the image as decoded for one side, which `get_side` gives and which no other output
    changes. So leaving outputs out, as scoring does, or adding a model for context, changes none of the rest.
    """

    network: Network | None
    finder: ObjectFinder | None
    rules: InputRules
    needs: Need = Need.FEATURES
    taps: Sequence[Tap] = ()
    thumbnails: bool = False
    pictures: bool = False
    change: Change | None = None

    def limit_to(self, needs: Need, taps: Sequence[Tap]) -> ExtractionPlan:
        """Return this plan with only some of its outputs."""
        needs &= self.needs
        return replace(self, needs=needs, taps=taps, finder=self.finder if Need.OBJECTS in needs else None)

    @cached_property
    def outputs(self) -> list[Output]:
        """What each record gets."""
        has_network = self.network is not None
        wanted = {
            "digest": True,
            "size": True,
            "grey16": True,
            "thumbnail": self.thumbnails,
            "picture": self.pictures,
            "pixels": has_network and Need.PIXELS in self.needs,
            "features": has_network,
            "map": has_network and Need.MAPS in self.needs,
            "objects": self.finder is not None,
        }
        tapped = [Output("taps", tap.key) for tap in self.taps if has_network]
        return [Output(field) for field, is_wanted in wanted.items() if is_wanted] + tapped

    @property
    def thumbnail_side(self) -> int:
        """The longest side of a thumbnail."""
        return _ZOOMED_THUMBNAIL_SIDE if self.rules.zoom else THUMBNAIL_SIDE

    def get_side(self, field: str) -> int:
        """Return the side that an image is decoded for, to compute a field of its record."""
        side = 0
        if self.network and (field in _FROM_NETWORK or field == "pixels"):
            side = self.network.preprocess.side
        elif self.finder and field == "objects":
            side = self.finder.side
        elif field == "picture":
            side = _PICTURE_SIDE // 2  # an image is never reduced below twice the side
        return max(side, self.rules.decode_side)

    def read(self, record: Record) -> None:
        """Read a file's bytes, or copy an image in memory at the sizes needed, and note which outputs are missing."""
        record.missing = [output for output in self.outputs if record.get(output) is None]
        data = record.sample.data
        try:
            if self.rules.only_preprocessed and not isinstance(data, Preprocessed | ImageError):
                raise UsageError(
                    "this monitor was fitted on tensors without preprocess=, so it takes only such tensors"
                )
            if isinstance(data, Location | bytes):
                record.content = read_encoded(data)
                record.checksum = compute_checksum(record.content)
            elif isinstance(data, Preprocessed):
                record.content = data
            else:
                record.content = decode_for_sides(
                    data, {self.get_side(output.field) for output in self.outputs}, self.rules.rendering
                )
                record.checksum = record.checksum or compute_checksum(data)
                record.sample = replace(
                    record.sample, data=record.content[self.rules.decode_side]
                )  # the original can go
        except ImageError as error:
            record.error = str(error)

    def prepare(self, record: Record) -> None:
        """Decode a record that has been read, and make the models' inputs. It is called in a decoding thread."""
        content, record.content = record.content, None
        if record.error is None and record.missing:
            try:
                self._prepare_content(record, content)
            except ImageError as error:
                record.error = str(error)

    def compute(self, records: list[Record]) -> None:
        """Run each model on those of the prepared records that miss any of its outputs."""
        by_shape = defaultdict(list)  # padding would make a result depend on its batch
        for_finder = []
        for record in select_readable(records):
            if record.pixels is not None and self._lacks_plain_pass(record):
                by_shape[record.pixels.shape, record.pixels.dtype].append(record)
            if record.finder_input is not None:
                for_finder.append(record)
        for alike in by_shape.values():
            self._run_network(alike)
        if for_zoom := [record for record in select_readable(records) if record.zoomed_pixels is not None]:
            self._run_zoomed(for_zoom)
        if self.finder and for_finder:
            found = self.finder([record.finder_input for record in for_finder])
            for record, objects in zip(for_finder, found, strict=True):
                record.objects, record.finder_input = objects, None

    def complete(self, records: list[Record]) -> None:
        """Prepare and compute one batch of records that have been read."""
        for _ in prefetch(records, self.prepare, len(records)):
            self.compute(records)

    def stack(self, records: list[Record]) -> Batch:
        """Join the outputs of computed records."""
        readable = select_readable(records)
        if not readable:
            return Batch(records, Signals())

        def collect(field: str) -> Any:
            if Output(field) not in self.outputs:
                return None
            values = [getattr(record, field) for record in readable]
            return _stack_rows(values, field) if isinstance(values[0], Tensor) else values

        taps = {}
        for key in (output.tap for output in self.outputs if output.tap):
            layers = zip(*(record.taps[key] for record in readable), strict=True)
            taps[key] = [_stack_rows(layer, f"values of the tap {key!r}") for layer in layers]
        signals = Signals(
            features=collect("features"),
            maps=collect("map"),
            pixels=collect("pixels"),
            taps=taps,
            objects=collect("objects"),
            digests=collect("digest"),
            grey16=collect("grey16"),
            paths=[record.sample.path for record in readable],
            thumbnails=collect("thumbnail"),
        )
        return Batch.of(records, signals, "the model's output for this image is not finite")

    def _prepare_content(self, record: Record, content: Any) -> None:
        missing = {output.field for output in record.missing}
        pictures = self._decode(record, content, {self.rules.decode_side, *map(self.get_side, missing)})
        size = pictures[self.rules.decode_side].size
        if self.rules.roi:
            pictures = {side: self.rules.roi.cut(picture) for side, picture in pictures.items()}
        image = pictures[self.rules.decode_side].image
        digest = hash_pixels(image)
        if record.digest is not None and int(record.digest) != digest:
            raise ImageError("it has changed since it was first read")
        record.digest, record.grey16 = torch.tensor(digest), torch.from_numpy(make_grey16(image))
        record.size, zoom = torch.tensor(size), self.rules.zoom
        if "thumbnail" in missing:
            record.thumbnail = make_thumbnail(image, self.thumbnail_side)
        if "picture" in missing:
            side = _ZOOMED_PICTURE_SIDE if zoom else _PICTURE_SIDE
            record.picture = make_thumbnail(pictures[self.get_side("picture")].image, side)
        if self.network and record.pixels is None and ("pixels" in missing or self._lacks_plain_pass(record)):
            record.pixels = make_pixels(pictures[self.get_side("pixels")], self.network.preprocess, self.change, digest)
        if self.network and zoom and not self._zoomed_outputs.isdisjoint(record.missing):
            part = Picture(crop_box(image, zoom.box), size)
            record.zoomed_pixels = make_pixels(part, zoom.adapt(self.network.preprocess), self.change, digest)
        if self.finder and "objects" in missing:
            picture = pictures[self.get_side("objects")]
            record.finder_input = make_finder_input(picture, record.sample.path, self.finder, self.change, digest)

    def _decode(self, record: Record, content: Any, sides: set[int]) -> dict[int, Picture]:
        if isinstance(content, dict):
            return content
        if not isinstance(content, Preprocessed):
            return decode_for_sides(content, sides, self.rules.rendering)
        if self.network is None or self.finder or self.change:
            raise UsageError("object detectors and perturbations need images, not preprocessed tensors")
        if self.rules.zoom or self.rules.roi:
            raise UsageError("a monitor that zooms in or has an ROI needs images, not preprocessed tensors")
        record.pixels = recover_pixels(content, self.network.preprocess)
        if not self.rules.only_preprocessed:
            check_normalisation(content, record.pixels, self.network.preprocess)
        return dict.fromkeys(sides, decode(to_image(record.pixels.nan_to_num())))

    def _run_network(self, records: list[Any]) -> None:
        assert self.network is not None
        signals = self.network.run(torch.stack([record.pixels for record in records]), self.needs, self.taps)
        for row, record in enumerate(records):
            record.features = signals.require("features")[row]
            record.map = None if signals.maps is None else signals.maps[row]
            record.taps |= {key: [layer[row] for layer in layers] for key, layers in signals.taps.items()}

    def _run_zoomed(self, records: list[Any]) -> None:
        assert self.network is not None and self.rules.zoom is not None
        tiles = self.rules.zoom.split(torch.stack([record.zoomed_pixels for record in records]))
        for tap in filter(lambda tap: tap.zoomed, self.taps):
            for record, patches in zip(records, self.rules.zoom.join(self.network.run_tiles(tiles, tap)), strict=True):
                record.taps[tap.key], record.zoomed_pixels = [patches], None

    @cached_property
    def _zoomed_outputs(self) -> set[Output]:
        return {Output("taps", tap.key) for tap in self.taps if tap.zoomed}

    def _lacks_plain_pass(self, record: Record) -> bool:
        return any(output.field in _FROM_NETWORK for output in set(record.missing) - self._zoomed_outputs)


def _stack_rows(rows: Sequence[Tensor], name: str) -> Tensor:
    kinds = {(row.shape, row.dtype) for row in rows}
    if name == "pixels" and len({dtype for _, dtype in kinds}) > 1:
        raise UsageError("the inputs mix preprocessed tensors with images: give one kind")
    if len(kinds) > 1:
        first, other, *_ = sorted(f"{tuple(shape)} {dtype}" for shape, dtype in kinds)
        raise UsageError(f"the {name} of some images are {first}, and of others {other}")
    return torch.stack(list(rows))

"""What the transformers object detectors share."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from whyood.models.objects.selection import suppress_overlaps
from whyood.models.runtime.batches import BatchLimit
from whyood.models.runtime.eager import EagerRunner
from whyood.models.runtime.fingerprints import make_synthetic_images
from whyood.models.runtime.precision import format_dtype
from whyood.models.runtime.threads import keep_to_quota
from whyood.signals.detections import Detections

# Raise this when the same model would give other detections, so that cached ones are not reused.
_VERSION = 3


@dataclass(frozen=True)
class FinderOrigin:
    """Where a model came from. A local folder has no revision, and a monitor carries its `files`."""

    name: str
    revision: str | None
    digest: str
    folder: Path
    files: dict[str, bytes] | None


@dataclass(frozen=True)
class FinderInput:
    """A model input (3, height, width). `span` is its width and height in pixels of the image, padding included."""

    pixels: Tensor
    size: tuple[int, int]
    span: tuple[int, int]


class ModelFinder:
    """An object finder that runs a transformers model. Subclasses supply `prepare` and `_forward`."""

    vocabulary: tuple[str, ...]
    side: int
    threshold: float

    def __init__(self, origin: FinderOrigin, device: torch.device, dtype: torch.dtype) -> None:
        self.origin, self.device, self.dtype = origin, device, dtype
        self._state: dict[str, Any] | None = None
        self._batch_limit = BatchLimit()

    @property
    def runtime(self) -> str:
        """The name of what runs the model."""
        return EagerRunner.name

    @property
    def _batch_size(self) -> int:
        return 1 if self.device.type == "cpu" else 16

    @property
    def cache_key(self) -> str:
        """A key that differs wherever the detections could."""
        settings = (self.origin.digest, self.vocabulary, self.side, self.threshold, str(self.dtype), self.device.type)
        key = hashlib.sha256(json.dumps([_VERSION, *settings]).encode())
        for tensor in self._learned().values():  # the same names may have been encoded by another tokenizer
            key.update(tensor.half().numpy().tobytes())
        return key.hexdigest()

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> FinderInput:
        """Turn one image into the model's input."""
        raise NotImplementedError

    def _forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes (images, queries, 4) as centre and size from 0 to 1, and scores (images, queries, concepts)."""
        raise NotImplementedError

    def _learned(self) -> dict[str, Any]:
        """What to save besides the settings."""
        return {}

    def __call__(self, prepared: Sequence[FinderInput]) -> list[Detections]:
        """Find the objects in each prepared image."""
        return self._find(prepared, [len(self.vocabulary)])[0]

    @torch.inference_mode()
    def _find(self, prepared: Sequence[FinderInput], widths: list[int]) -> list[list[Detections]]:
        """Each image's detections, for each of the vocabularies whose concepts lie side by side in the scores."""
        # Only inputs of one shape run together: padding would make a result depend on its batch.
        shapes: dict[torch.Size, list[int]] = {}
        for number, item in enumerate(prepared):
            shapes.setdefault(item.pixels.shape, []).append(number)
        found: dict[int, list[Detections]] = {}
        for numbers in shapes.values():
            outputs = self._find_in_alike([prepared[number] for number in numbers], widths)
            found |= dict(zip(numbers, outputs, strict=True))
        return [[found[number][part] for number in range(len(prepared))] for part in range(len(widths))]

    def _find_in_alike(self, items: list[FinderInput], widths: list[int]) -> list[list[Detections]]:
        """Run inputs of one shape in batches, and return the detections of each for each vocabulary."""

        def find(batches: Sequence[Tensor]) -> list[list[Detections]]:
            outputs = (self._forward(batch.to(self.device)) for batch in batches)
            rows = (row for boxes, scores in outputs for row in zip(boxes.cpu(), scores.cpu(), strict=True))
            return [self._select_boxes(item, *row, widths) for item, row in zip(items, rows, strict=True)]

        with keep_to_quota():
            return self._batch_limit.run(find, torch.stack([item.pixels for item in items]), self._batch_size)

    def _select_boxes(self, item: FinderInput, boxes: Tensor, scores: Tensor, widths: list[int]) -> list[Detections]:
        centres, sides = boxes.chunk(2, 1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], 1) * torch.tensor(item.span * 2)
        return [suppress_overlaps(corners, part, item.size, self.threshold) for part in scores.split(widths, 1)]

    @torch.inference_mode()
    def fingerprint(self) -> Tensor:
        """Each concept's mean log score on fixed synthetic images, and the mean box."""
        pixels = torch.stack([self.prepare(image, image.size, "").pixels for image in make_synthetic_images()])
        boxes, scores = self._forward(pixels.to(self.device))
        return torch.cat([scores.clamp(min=1e-12).log().mean(1), 10 * boxes.mean(1)], 1).cpu()

    def state(self) -> dict[str, Any]:
        """Return what a monitor saves to get this finder back."""
        if self._state is None:
            origin = self.origin
            self._state = {
                "kind": "model",
                "model": origin.name,
                "revision": origin.revision,
                "digest": origin.digest,
                "files": origin.files,
                "vocabulary": self.vocabulary,
                "side": self.side,
                "threshold": self.threshold,
                "precision": format_dtype(self.dtype),
                "fingerprint": self.fingerprint(),
                **self._learned(),
            }
        return self._state

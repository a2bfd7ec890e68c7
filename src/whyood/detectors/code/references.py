"""The normal image that stands for each pattern, with the pattern's mask."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from whyood.detectors.code.evidence import ReferenceImage
from whyood.detectors.code.matching import correlate
from whyood.detectors.code.pictures import decode_picture, encode_mask, encode_picture
from whyood.detectors.code.saliency import Tracer, find_coarse_regions
from whyood.models.preprocess import Preprocess
from whyood.signals.signals import Signals

# All pictures together: at about 2 bits a pixel, 25 MB.
_PIXELS = 100_000_000
_LEAST_SIDE, MOST_SIDE = 48, 224


@dataclass
class References:
    """The reference images of all patterns, with a row for each pattern, class by class.

    SmoothGrad costs as much as reading 20 images or more, so a mask is traced only when first needed, and then
    kept. It is traced on the kept picture, which makes it the same before and after saving.
    """

    names: list[str]
    pictures: list[bytes | None]
    correlations: Tensor
    """(patterns, height, width): each pattern's map in its reference."""
    traced: dict[str, bytes] = field(default_factory=dict)
    """The masks traced so far, by row."""

    @classmethod
    def collect(
        cls, signals: Signals, rows: list[int], kernels: Tensor, preprocess: Preprocess | None, keep_images: bool
    ) -> References:
        """Keep image `rows[i]` of `signals` as the reference of `kernels[i]`."""
        side = max(_LEAST_SIDE, min(MOST_SIDE, math.isqrt(_PIXELS // len(rows))))
        images = [signals[row : row + 1] for row in rows]
        maps = [correlate(one.require("maps"), kernel[None]) for one, kernel in zip(images, kernels, strict=True)]
        return cls(
            [signals.paths[row] if signals.paths else f"row {row}" for row in rows],
            [encode_picture(one, preprocess, side) if keep_images else None for one in images],
            torch.cat(maps)[:, 0],
        )

    def trace(self, row: int, kernel: Tensor, tracer: Tracer | None) -> None:
        """Trace a mask if that can be done, and hasn't been."""
        picture = self.pictures[row]
        if tracer and picture and str(row) not in self.traced:
            image = decode_picture(picture, tracer.network.preprocess)
            for mask in tracer.trace_regions(image, kernel[None], self.correlations[row, None]) or ():
                self.traced[str(row)] = encode_mask(mask)

    def show(self, row: int, *, fine: bool) -> ReferenceImage:
        """Return a pattern's reference: with its traced mask if `fine` and it has one, else the feature map's."""
        name, picture = self.names[row], self.pictures[row]
        if fine and str(row) in self.traced:
            return ReferenceImage(name, picture, self.traced[str(row)], traced=True)
        mask = picture and encode_mask(find_coarse_regions(self.correlations[row, None])[0])
        return ReferenceImage(name, picture, mask, traced=False)

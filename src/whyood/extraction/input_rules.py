"""What a monitor settles about its inputs when it is fitted, and then applies to every image."""

from dataclasses import dataclass

from whyood.images.decoding.rendering import BY_IMAGE, Rendering
from whyood.images.roi import Roi
from whyood.models.zoom import Zoom

LEAST_DECODE_SIDE = 160


@dataclass(frozen=True)
class InputRules:
    """How images are decoded for a monitor's models."""

    decode_side: int = LEAST_DECODE_SIDE
    """The side that an image is decoded for to take its digest. No model gets it smaller."""
    rendering: Rendering = BY_IMAGE
    only_preprocessed: bool = False
    """Whether the model's preprocessing is unknown, so that it can be given only tensors that the caller has made."""
    roi: Roi | None = None
    """Where there is one, it stands for the whole image from decoding on: in digests, pictures and every model."""
    zoom: Zoom | None = None

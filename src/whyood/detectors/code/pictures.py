"""A model's input as a small picture and back, and masks as files."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from whyood.images import make_thumbnail
from whyood.models.preprocess import Preprocess, to_image
from whyood.signals.signals import Signals


def encode_picture(one: Signals, preprocess: Preprocess | None, side: int) -> bytes | None:
    """A JPEG of what the model saw of one image, in the scene's own proportions where a thumbnail tells them."""
    if one.pixels is None:
        return None
    image = to_image(one.pixels[0])
    if one.thumbnails and preprocess and not isinstance(preprocess.resize, int):
        height, width = preprocess.resize or preprocess.size
        frame = Image.open(io.BytesIO(one.thumbnails[0]))
        stretch = frame.width / frame.height * height / width
        # Enlarged rather than reduced, so that no detail is lost before `side` asks for it.
        size = np.rint([image.width * max(1, stretch), image.height * max(1, 1 / stretch)]).astype(int)
        image = image.resize(size.tolist(), Image.Resampling.BICUBIC)
    return make_thumbnail(image, side)


def decode_picture(picture: bytes, preprocess: Preprocess) -> Tensor:
    """Turn a JPEG from `encode_picture` back into the model's input."""
    image = Image.open(io.BytesIO(picture)).convert("L" if preprocess.channels == 1 else "RGB")
    image = image.resize(preprocess.size[::-1], Image.Resampling.BICUBIC)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def encode_mask(mask: np.ndarray) -> bytes:
    """Encode a mask as a one-bit PNG."""
    encoded = io.BytesIO()
    Image.fromarray(mask).save(encoded, "PNG")
    return encoded.getvalue()

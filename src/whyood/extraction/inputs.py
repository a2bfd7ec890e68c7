"""The one place where a decoded image becomes a model's input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from whyood.errors import ImageError, UsageError
from whyood.images import Picture
from whyood.images.sample import Preprocessed
from whyood.models.objects.finder import ObjectFinder
from whyood.models.preprocess import Preprocess, to_image, to_pixels

# Resizing and noise take a few values past black and white.
_OVERSHOOT, _MOST_OVERSHOOTING = 0.1, 0.02
_LEAST_LEVELS = 8


@dataclass(frozen=True)
class Change:
    """A perturbation of every input. Each function also gets the image's digest, to seed any randomness."""

    of_image: Callable[[Image.Image, int], Image.Image] | None = None
    """Changes an image once it is resized, before any crop."""
    of_pixels: Callable[[Tensor, int], Tensor] | None = None
    """Changes the final uint8 pixels (channels, height, width) into float32 ones, with 1 as white."""


def make_pixels(picture: Picture, preprocess: Preprocess, change: Change | None, digest: int) -> Tensor:
    """Make the backbone's input (channels, height, width), before normalisation. Sizes may differ by image."""
    image = preprocess.resize_image(picture.image)
    if change and change.of_image:
        image = change.of_image(image, digest)
    pixels = preprocess.crop_image(image)
    return change.of_pixels(pixels, digest) if change and change.of_pixels else pixels


def make_finder_input(picture: Picture, path: str, finder: ObjectFinder, change: Change | None, digest: int) -> Any:
    """Make the object finder's input."""
    image = picture.image
    if change and change.of_image:
        image = change.of_image(image, digest)
    if change and change.of_pixels:
        image = to_image(change.of_pixels(to_pixels(image), digest))
    return finder.prepare(image, picture.size, path)


def recover_pixels(given: Preprocessed, preprocess: Preprocess) -> Tensor:
    """Undo the normalisation of an input that the caller has made."""
    shape = (preprocess.channels, *preprocess.size)
    if given.tensor.shape != shape:
        raise ImageError(f"a preprocessed tensor must have the shape {shape}, not {tuple(given.tensor.shape)}")
    return preprocess.denormalise(given.tensor)


def estimate_preprocess(tensors: Sequence[Preprocessed]) -> Preprocess:
    """Make settings under which some model inputs run from black to white, so that they can be shown as pictures."""
    shape = tensors[0].tensor.shape
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise UsageError(f"a preprocessed tensor must be (1 or 3 channels, height, width), not {tuple(shape)}")
    values = torch.stack([given.tensor for given in tensors if given.tensor.shape == shape]).nan_to_num(0, 0, 0)
    low, high = values.amin((0, 2, 3)), values.amax((0, 2, 3))
    std = 1 / torch.where(high > low, high - low, 1)
    return Preprocess(
        (shape[1], shape[2]), mean=tuple((-low * std).tolist()), std=tuple(std.tolist()), channels=shape[0]
    )


def check_normalisation(given: Preprocessed, pixels: Tensor, preprocess: Preprocess) -> None:
    """Raise ImageError for a tensor that no image becomes under `preprocess`. `pixels` are recovered from it."""
    if not pixels.isfinite().all():
        return  # the model's output shows that
    advice = f"the monitor's preprocess is {preprocess}"
    if ((pixels < -_OVERSHOOT) | (pixels > 1 + _OVERSHOOT)).float().mean() > _MOST_OVERSHOOTING:
        low, high = given.tensor.aminmax()
        raise ImageError(f"no image is normalised to values from {low:.3g} to {high:.3g}: {advice}")
    if _has_8_bit_levels(given.tensor) and not _has_8_bit_levels(pixels):
        raise ImageError(f"its values are those of an image that was not normalised: {advice}")


def _has_8_bit_levels(values: Tensor) -> bool:
    levels = 255 * values
    is_whole = (levels - levels.round()).abs().max() < 0.01
    return bool(is_whole and levels.min() > -0.5 and levels.max() < 255.5 and len(levels.unique()) >= _LEAST_LEVELS)


def find_seen_box(preprocess: Preprocess, image: Image.Image) -> np.ndarray:
    """Return the part of a frame that the model sees: (left, top) and (right, bottom), as shares of its size."""
    seen = np.minimum(1, np.array(preprocess.size[::-1]) / preprocess.resize_image(image).size)
    return np.stack([1 - seen, 1 + seen]) / 2

"""How an image becomes a model's input, as plain data that a monitor can save."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from whyood.errors import ImageError, UsageError
from whyood.specs import parse_settings

MAX_SIDE = 4096
_FILTERS = {resampling.name.lower(): resampling for resampling in Image.Resampling}
# The settings that are one of a few words, the default first.
_CHOICES = {"colour": ("rgb", "bgr", "grey"), "rounding": ("even", "down"), "aspect": ("any", "square")}
_KEYS = ("size", "resize", "interpolation", "mean", "std", "channels", *_CHOICES)


@dataclass(frozen=True)
class Preprocess:
    """How an image becomes a model's input: resize, crop the centre, scale to 0-1 and normalise.

    Args:
        size: The input's (height, width), or one number for both.
        resize: The shorter side before cropping, or a (height, width). With None, the whole frame is resized to
            `size`.
        interpolation: The name of a Pillow filter, such as "bilinear" or "bicubic".
        mean: What is subtracted: one number, or one for each channel.
        std: What the result is divided by, likewise.
        channels: 3 for colour, or 1 for grey.
        colour: What three channels hold: "rgb", "bgr", or "grey" in each. `mean` and `std` are in that order.
        rounding: How half a pixel of the crop's margin is rounded: to "even" as in torchvision, or "down" as in
            transformers.
        aspect: The images that are taken: "any", or only "square" ones, so that none is squeezed.

    Raises:
        UsageError: A setting is out of range.

    Example:
        >>> Preprocess((32, 32), mean=(0.5,), std=(0.25,))
    """

    size: tuple[int, int] = (224, 224)
    resize: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channels: int = 3
    colour: str = "rgb"
    rounding: str = "even"
    aspect: str = field(default="any", compare=False)  # it changes no input

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _as_pair(self.size))
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(np.ravel(getattr(self, name)).astype(float).tolist()))
        before = _as_pair(self.size if self.resize is None else self.resize)
        if not all(0 < side <= MAX_SIDE for side in (*self.size, *before)):
            raise UsageError(f"preprocess: sizes must be from 1 to {MAX_SIDE}")
        if self.interpolation not in _FILTERS:
            raise UsageError(f"preprocess: interpolation must be one of {', '.join(_FILTERS)}")
        if self.channels not in (1, 3) or not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise UsageError("preprocess: channels must be 1 or 3, and mean and std one value or one a channel")
        if not (np.isfinite(self.mean + self.std).all() and min(self.std) > 0):
            raise UsageError("preprocess: mean must be finite, and std above 0")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(f"preprocess: {name} must be one of {', '.join(choices)}")
        if self.resize is None:  # nothing is cropped, so equal inputs get equal settings
            object.__setattr__(self, "rounding", "even")

    @classmethod
    def parse(cls, text: str, base: Preprocess | None = None) -> Preprocess:
        """Read `imagenet`, or settings such as `size=32,mean=0.5/0.5/0.5,std=0.25`, on top of `base`.

        A new `size` without a `resize` keeps the whole frame.
        """
        named, settings = _split_text(text)
        base = named or base
        if base is None and "size" not in settings:
            raise UsageError("preprocess needs a size, as in size=224,mean=0.5,std=0.5")
        values: dict[str, Any] = {"resize": None} if "size" in settings else {}
        for key, value in settings.items():
            try:
                values[key] = _parse_value(key, value.lower())
            except ValueError as error:
                raise UsageError(f"preprocess: can't read {key}={value}") from error
        return replace(base or cls(), **values)

    @staticmethod
    def is_complete(text: str) -> bool:
        """Tell whether settings give the size, mean and deviation, and so need no `base`."""
        named, settings = _split_text(text)
        return named is not None or {"size", "mean", "std"} <= set(settings)

    def __str__(self) -> str:
        """Write the settings as `parse` reads them."""
        resize = "none" if self.resize is None else _format_size(self.resize)
        mean, std = ("/".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        defaults = {"channels": 3} | {name: choices[0] for name, choices in _CHOICES.items()}
        rest = "".join(f",{name}={getattr(self, name)}" for name in defaults if getattr(self, name) != defaults[name])
        size = _format_size(self.size)
        return f"size={size},resize={resize},interpolation={self.interpolation},mean={mean},std={std}{rest}"

    @property
    def side(self) -> int:
        """The longest side that an image is resized to."""
        return max(_as_pair(self.resize or self.size))

    def __call__(self, image: Image.Image) -> Tensor:
        """The uint8 pixels (channels, height, width) of an RGB image."""
        return self.crop_image(self.resize_image(image))

    def resize_image(self, image: Image.Image) -> Image.Image:
        """Resize an image, before any crop."""
        if self.aspect == "square" and image.width != image.height:
            raise ImageError(
                f"the image is not square, and Resize({self.size[0]}) would keep its shape: fit with "
                "Resize((height, width)), or add a CenterCrop"
            )
        if self.channels == 1:
            image = image.convert("L")
        elif self.colour == "grey":
            image = image.convert("L").convert("RGB")
        if isinstance(self.resize, int):
            short, long = sorted(image.size)
            if long > 1000 * short:
                raise ImageError(f"{image.width} x {image.height} pixels is too narrow to crop")
            other = int(self.resize * long / short)
            height, width = (other, self.resize) if image.width <= image.height else (self.resize, other)
        else:
            height, width = self.resize or self.size
        return image.resize((width, height), _FILTERS[self.interpolation])

    def crop_image(self, resized: Image.Image) -> Tensor:
        """Crop the centre of a resized image, and return its uint8 pixels."""
        height, width = self.size
        if resized.size != (width, height):
            to_whole: Callable[[float], int] = round if self.rounding == "even" else int
            left, top = to_whole((resized.width - width) / 2), to_whole((resized.height - height) / 2)
            resized = resized.crop((left, top, left + width, top + height))
        return to_pixels(resized)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Pixels (uint8, or floats with 1 as white) to the float32 input, on their device."""
        scaled = self._order_channels(pixels / 255 if pixels.dtype == torch.uint8 else pixels.float())
        return (scaled - _as_channel_tensor(self.mean, scaled)) / _as_channel_tensor(self.std, scaled)

    def denormalise(self, inputs: Tensor) -> Tensor:
        """A model input back to float pixels."""
        scaled = inputs * _as_channel_tensor(self.std, inputs) + _as_channel_tensor(self.mean, inputs)
        return self._order_channels(scaled)

    def _order_channels(self, pixels: Tensor) -> Tensor:
        """Go from RGB, which pixels always are, to the model's order, or back."""
        return pixels.flip(-3) if self.colour == "bgr" else pixels


def to_pixels(image: Image.Image) -> Tensor:
    """An image's uint8 pixels (channels, height, width)."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def to_image(pixels: Tensor) -> Image.Image:
    """One image's pixels (channels, height, width) as an RGB picture."""
    if pixels.dtype != torch.uint8:
        pixels = (pixels * 255).round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


def _as_pair(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (int(size[0]), int(size[-1]))


def _format_size(size: int | tuple[int, int]) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def _as_channel_tensor(values: tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values).view(-1, 1, 1)


def _split_text(text: str) -> tuple[Preprocess | None, dict[str, str]]:
    """The preprocessing that `text` starts by naming, if any, and its settings."""
    first, _, rest = text.partition(",")
    named = IMAGENET if first.strip().lower() == "imagenet" else None
    return named, parse_settings(rest if named else text, _KEYS, "preprocess")


def _parse_value(key: str, text: str) -> Any:
    if key in ("mean", "std"):
        return tuple(float(part) for part in text.replace("/", " ").split())
    if key == "interpolation" or key in _CHOICES:
        return text
    if key == "resize" and text == "none":
        return None
    if key != "channels" and "x" in text:
        height, width = text.split("x")
        return int(height), int(width)
    return int(text)


IMAGENET = Preprocess((224, 224), 256, "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

"""Reading a torchvision transform as a `Preprocess`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from whyood.errors import UsageError, first_line
from whyood.models.loading.agreement import OBLONG, SQUARE, agrees_with
from whyood.models.loading.input_shape import find_channels, find_only_size
from whyood.models.preprocess import Preprocess, to_pixels

# Steps that change only the container or the number type.
_CONVERSIONS = {
    *("ToTensor", "MaybeToTensor", "PILToTensor", "MaybePILToTensor", "ToImage", "ToPILImage", "ToPureTensor"),
    *("ToDtype", "ConvertImageDtype", "RGB", "MaybeConvertMode", "Identity"),
}


def from_torchvision(transform: Any, model: Preprocess | nn.Module | None = None) -> Preprocess:
    """Read a `Compose` of Resize, CenterCrop, Grayscale and Normalize, or the `transforms()` of some weights.

    Args:
        transform: The transform, of torchvision's first or second version.
        model: What gives the size and the number of channels where the transform doesn't: the preprocessing that
            the model was trained with, or else the module, which is tried.

    Raises:
        UsageError: No settings give what the transform gives.
    """
    steps = list(_list_steps(transform))
    if [type(step).__name__ for step in steps] == ["ImageClassification"]:
        preset = steps[0]
        crop, resize = _as_size(preset.crop_size), _as_size(preset.resize_size)
        return Preprocess(crop, resize, _read_interpolation(preset), preset.mean, preset.std)
    values = _read_steps(steps)
    resizes = "size" in values
    if not resizes:
        values["size"] = _find_size(model)
    found = _scale_to_pixels(Preprocess(**values), steps)
    sizes = (SQUARE if found.aspect == "square" else OBLONG) if resizes else [found.size[::-1]]
    if not agrees_with(found, partial(_run_steps, steps), sizes):
        raise UsageError(
            f"preprocess: this transform doesn't give what {found} gives, so a monitor can't save it; resize and "
            "crop before ToTensor, or give a whyood.Preprocess"
        )
    # A transform for grey images, such as MNIST's, has no Grayscale.
    if len(found.mean) == len(found.std) == 1 and found.colour == "rgb" and model is not None:
        channels = model.channels if isinstance(model, Preprocess) else find_channels(model, found.size)
        return replace(found, channels=1) if channels == 1 else found
    return found


def _list_steps(transform: Any) -> Iterator[Any]:
    if isinstance(transform, nn.Sequential) or type(transform).__name__ == "Compose":
        for step in getattr(transform, "transforms", transform):
            yield from _list_steps(step)
    else:
        yield transform


def _read_steps(steps: list[Any]) -> dict[str, Any]:
    """The settings that the steps name."""
    values: dict[str, Any] = {}
    for step in steps:
        name = type(step).__name__
        if name == "Resize" and "resize" not in values:
            if step.max_size is not None:
                raise UsageError("preprocess: a monitor can't save a Resize with max_size; give it (height, width)")
            values |= {"resize": _as_size(step.size), "interpolation": _read_interpolation(step)}
        elif name == "CenterCrop" and "size" not in values:
            if "resize" not in values:
                raise UsageError("preprocess: put a Resize before the CenterCrop, with the size that your images have")
            values["size"] = _as_size(step.size)
        elif name == "Normalize" and "mean" not in values:
            values |= {"mean": step.mean, "std": step.std}
        elif name == "Grayscale":
            values |= {"channels": 1} if step.num_output_channels == 1 else {"colour": "grey"}
        elif name not in _CONVERSIONS:
            raise UsageError(
                f"preprocess: a monitor can't save the step {name}; use at most one each of Resize, CenterCrop, "
                "Grayscale and Normalize, or a whyood.Preprocess"
            )
    if "resize" in values and "size" not in values:
        values["size"] = values.pop("resize")
        if isinstance(values["size"], int):  # it keeps an image's shape, and a monitor has one input size
            values["aspect"] = "square"
    return values


def _find_size(model: Preprocess | nn.Module | None) -> tuple[int, int]:
    size = find_only_size(model) if isinstance(model, nn.Module) else model and model.size
    if not size:
        raise UsageError(
            "preprocess: neither the transform nor the model fixes the input size; put Resize((height, width)) first, "
            "with the size of the training images, as in Resize((28, 28)) for MNIST"
        )
    return size


def _scale_to_pixels(found: Preprocess, steps: list[Any]) -> Preprocess:
    """Put the mean and deviation on a scale of 0 to 1, where the steps leave white at 255."""
    plain = [step for step in steps if type(step).__name__ != "Normalize"]
    white = _run_steps(plain, Image.new("RGB", SQUARE[1], "white"))
    if not white.is_floating_point():
        raise UsageError("preprocess: the transform gives whole numbers; add ToDtype(torch.float32, scale=True)")
    if white.max() < 2:
        return found
    return replace(found, mean=tuple(np.divide(found.mean, 255)), std=tuple(np.divide(found.std, 255)))


def _run_steps(steps: list[Any], image: Image.Image) -> Tensor:
    """Run the steps on an image, also where they were written for an array or a tensor."""
    value: Any = image
    for step in steps:
        name = type(step).__name__
        if isinstance(value, Image.Image) and name in ("ToPILImage", "ToDtype", "ConvertImageDtype", "Normalize"):
            value = to_pixels(value) / 255 if name == "Normalize" else to_pixels(value)
        try:
            value = step(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"preprocess: the step {name} fails on a colour image ({first_line(error)})") from error
    return to_pixels(value) / 255 if isinstance(value, Image.Image) else value.as_subclass(torch.Tensor)


def _as_size(size: Any) -> Any:
    return size if isinstance(size, int) else size[0] if len(size) == 1 else tuple(size)


def _read_interpolation(step: Any) -> str:
    if isinstance(step.interpolation, int):
        return Image.Resampling(step.interpolation).name.lower()
    return str(getattr(step.interpolation, "value", step.interpolation)).removesuffix("-exact")

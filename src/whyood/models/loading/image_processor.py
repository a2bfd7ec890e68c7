"""Finding the `Preprocess` that does what one of transformers' image processors does.

Each family reads the same settings in its own way, so the processor is run and measured.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from whyood.errors import WhyoodError
from whyood.models.loading.agreement import OBLONG, SQUARE, Transform, agrees_with, make_noise
from whyood.models.preprocess import Preprocess


def from_transformers(processor: Any, *, channels: int = 3, whole_frame: bool = False) -> Preprocess:
    """Find the settings that give the same inputs as an image processor.

    Args:
        processor: The image processor.
        channels: How many the model takes.
        whole_frame: Whether only the size and the colours are to be taken over, and not the crop.

    Raises:
        WhyoodError: No settings do.
    """
    run = partial(_run_processor, processor, channels)
    whole = _measure_whole_frame(run, processor.resample)
    sizes = SQUARE if whole_frame else OBLONG
    for resize in _list_resizes(processor, channels, whole.size):
        if agrees_with(found := replace(whole, resize=resize, rounding="down"), run, sizes):
            return whole if whole_frame else found
    fixed = len({run(make_noise(size)).shape for size in sizes}) == 1
    fault = "does more than resize, crop and normalise" if fixed else "gives each image an input size of its own"
    raise WhyoodError(f"its {type(processor).__name__} {fault}; the nearest settings are {whole}")


def _run_processor(processor: Any, channels: int, image: Image.Image, **changes: Any) -> Tensor:
    given = image.convert("L") if channels == 1 else image
    inputs = processor(images=given, return_tensors="pt", **changes).get("pixel_values")
    if inputs is None or inputs.shape[:-2] != (1, channels):
        raise WhyoodError(f"its {type(processor).__name__} doesn't make one picture of each image")
    return inputs[0].float()


def _measure_whole_frame(run: Transform, resample: int | None) -> Preprocess:
    """Measure the size, the scale and the order of the channels, on images of one colour."""
    outputs = torch.stack([run(Image.new("RGB", SQUARE[0], colour)) for colour in ("black", "white", "blue")])
    _, channels, height, width = outputs.shape
    black, white, blue = outputs[:, :, height // 2, width // 2].double()
    std = 1 / (white - black)
    return Preprocess(
        (height, width),
        None,
        Image.Resampling(Image.Resampling.BILINEAR if resample is None else resample).name.lower(),
        _round_values(-black * std),
        _round_values(std),
        channels,
        colour="bgr" if ((blue - black) * std)[0] > 0.5 else "rgb",
    )


def _round_values(values: Tensor) -> tuple[float, ...]:
    """Drop the noise of float32, so that a mean of 0.485 is measured as that."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values.tolist())


def _list_resizes(processor: Any, channels: int, size: tuple[int, int]) -> Iterator[int | tuple[int, int] | None]:
    """Yield what the processor may resize an image to before it crops."""
    yield None
    _, height, width = _run_processor(processor, channels, make_noise(OBLONG[0]), do_center_crop=False).shape
    yield min(height, width)
    yield height, width
    if share := getattr(processor, "crop_pct", None):  # ConvNeXt's crops as a part of resizing
        yield int(min(size) / share)

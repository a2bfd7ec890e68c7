"""Turning pixels of more than 8 bits, and floats, into 8-bit ones. docs/decoding.md states the rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from whyood.errors import ImageError

Window = tuple[float, float]
"""The values that are shown as black and as white."""

_WHITES = (255, 1023, 4095, 16383, 65535)
_FLOAT_OVERSHOOT = 0.1
_LEAST_SPAN = 0.25
"""The share of the grey levels that the bulk of the pixels get, at least."""
_ODD_PIXELS, _ODD_IMAGES = 0.001, 0.02
_SAMPLE = 250_000


class Spread(NamedTuple):
    """What one image's values are like. Their bulk, which leaves out hot and dead pixels, is `dark` to `bright`."""

    low: float
    dark: float
    bright: float
    high: float
    floats: bool
    factor: float | None
    """What an 8-bit image was multiplied by to give these values, if it was."""


def measure_spread(values: np.ndarray) -> Spread:
    """Measure one image's values, which must be finite."""
    low, high, floats = float(values.min()), float(values.max()), values.dtype.kind == "f"
    # A prime step, so that it doesn't fall on one channel or one column.
    step = next((prime for prime in (1, 7, 31, 127, 509) if values.size <= prime * _SAMPLE), 2039)
    sample = values.flat[::step].astype(np.float64)
    dark, bright = np.quantile(sample, (_ODD_PIXELS, 1 - _ODD_PIXELS), method="nearest").tolist()
    return Spread(low, dark, bright, high, floats, _find_factor(np.append(sample, (low, high)), floats))


def choose_set_window(spreads: Sequence[Spread]) -> Window:
    """Choose one window for a set of images, which neither a few pixels nor a few images decide."""
    factors = {spread.factor for spread in spreads if spread.low < spread.high}
    if len(factors) == 1 and (factor := factors.pop()):
        return 0.0, 255 * factor
    dark = float(np.quantile([spread.dark for spread in spreads], _ODD_IMAGES, method="nearest"))
    bright = float(np.quantile([spread.bright for spread in spreads], 1 - _ODD_IMAGES, method="nearest"))
    if dark >= bright:  # nearly blank images, such as a few stars
        dark, bright = min(spread.low for spread in spreads), max(spread.high for spread in spreads)
    return choose_image_window(Spread(dark, dark, bright, bright, spreads[0].floats, None))


def choose_image_window(spread: Spread) -> Window:
    """Choose the smallest usual range that holds the values, narrowed where it would leave little contrast."""
    if spread.factor:
        return 0.0, 255 * spread.factor
    if _runs_from_0_to_1(spread):
        black, white = 0.0, 1.0
    elif spread.low >= 0 and spread.high <= _WHITES[-1]:
        black, white = 0.0, next(top for top in _WHITES if spread.high <= top)
    else:
        black, white = spread.low, spread.high
    dark, bright = np.clip([spread.dark, spread.bright], black, white).tolist()
    span = bright - dark
    width = max(span / _LEAST_SPAN, 0 if spread.floats else 255)  # counts are never spread further than one a level
    if not span or width >= white - black:
        return black, white
    # The bulk keeps its position between black and white, so the rule has no jump where narrowing begins.
    start = dark - (width - span) * (dark - black) / (white - black - span)
    return start, start + width


def choose_type_window(values: np.ndarray) -> Window:
    """Choose the window of an image unlike the normal ones in type: one that doesn't adapt to its brightness."""
    spread, is_16_bit = measure_spread(values), values.dtype.kind == "u" and values.dtype.itemsize == 2
    if spread.factor and not (is_16_bit and spread.factor == 1):  # those may be a camera's darkest levels
        return 0.0, 255 * spread.factor
    if _runs_from_0_to_1(spread):
        return 0.0, 1.0
    if not spread.floats and spread.low >= 0 and spread.high <= _WHITES[-1]:
        return 0.0, _WHITES[-1]
    raise ImageError(
        f"its values run from {spread.low:g} to {spread.high:g}, and no normal image gave a scale for such pixels: "
        "fit on images of this type"
    )


def apply_window(values: np.ndarray, window: Window) -> np.ndarray:
    """Scale values to 8 bits. Those outside the window become black or white."""
    black, white = window
    scale = 255 / ((white - black) or 1)
    parts = np.array_split(values, 1 + values.size // 4_000_000)
    return np.concatenate(
        [np.rint((p.astype(np.float64) - black) * scale).clip(0, 255).astype(np.uint8) for p in parts]
    )


def _runs_from_0_to_1(spread: Spread) -> bool:
    return spread.floats and spread.low >= -_FLOAT_OVERSHOOT and spread.high <= 1 + _FLOAT_OVERSHOOT


def _find_factor(sample: np.ndarray, floats: bool) -> float | None:
    for factor in (1 / 255,) * floats + (1, 257, 256):
        levels = sample / factor
        if levels.min() >= 0 and 0.999 <= levels.max() <= 255.001 and np.abs(levels - np.rint(levels)).max() < 1e-3:
            return factor
    return None

"""Pixels of more than 8 bits, and floats, as 8-bit ones. The rule looks at the one image alone."""

import numpy as np

from whyood.errors import ImageError

_WHITES = (255, 1023, 4095, 16383, 65535)
_FLOAT_OVERSHOOT = 0.1
_LEAST_SPAN = 0.25
"""The share of the grey levels that the bulk of the pixels get, at least."""
_OUTLIERS = 0.001
_SAMPLE = 250_000


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Scale grey or colour values to 8 bits, alike in all channels. docs/decoding.md states the rule."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values.astype(np.uint8) * 255
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise ImageError("some pixels are not finite numbers")
    # A prime step, so that it doesn't fall on one channel or one column.
    step = next((prime for prime in (1, 7, 31, 127, 509) if values.size <= prime * _SAMPLE), 2039)
    sample = values.flat[::step].astype(np.float64)
    floats = values.dtype.kind == "f"
    black, white = _find_widened_range(sample, low, high, floats) or _choose_window(sample, low, high, floats)
    scale = 255 / ((white - black) or 1)
    parts = np.array_split(values, 1 + values.size // 4_000_000)
    return np.concatenate(
        [np.rint((p.astype(np.float64) - black) * scale).clip(0, 255).astype(np.uint8) for p in parts]
    )


def _find_widened_range(sample: np.ndarray, low: float, high: float, floats: bool) -> tuple[float, float] | None:
    """The range of an 8-bit image that was multiplied into this one, however dark or flat it is."""
    for factor in (1 / 255,) * floats + (1, 257, 256):
        if low >= 0 and 0.999 <= high / factor <= 255.001:
            levels = np.append(sample, (low, high)) / factor
            if np.abs(levels - np.rint(levels)).max() < 1e-3:
                return 0, 255 * factor
    return None


def _choose_window(sample: np.ndarray, low: float, high: float, floats: bool) -> tuple[float, float]:
    """The smallest usual range that holds the values, narrowed where it would leave little contrast."""
    if floats and low >= -_FLOAT_OVERSHOOT and high <= 1 + _FLOAT_OVERSHOOT:
        black, white = 0.0, 1.0
    elif low >= 0 and high <= _WHITES[-1]:
        black, white = 0.0, next(top for top in _WHITES if high <= top)
    else:
        black, white = low, high
    dark, bright = np.quantile(sample, (_OUTLIERS, 1 - _OUTLIERS), method="nearest").clip(black, white)
    span = bright - dark
    width = max(span / _LEAST_SPAN, 0 if floats else 255)  # counts are never spread further than one a level
    if not span or width >= white - black:
        return black, white
    # The bulk keeps its position between black and white, so the rule has no jump where narrowing begins.
    start = dark - (width - span) * (dark - black) / (white - black - span)
    return start, start + width

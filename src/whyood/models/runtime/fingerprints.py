"""Telling that a model is still the same one: by its weights, and by its outputs on fixed pictures."""

import hashlib

import numpy as np
from PIL import Image, ImageEnhance
from torch import Tensor, nn

_DISCS = 300


def hash_weights(module: nn.Module) -> str:
    """SHA-256 of a module's parameters and running statistics as float32, whatever their names and order.

    Libraries rename parameters between releases, and that must not look like other weights.
    """
    tensors = [*module.parameters(), *(b for name, b in module.named_buffers() if ".running_" in f".{name}")]
    parts = (hashlib.sha256(tensor.detach().cpu().float().contiguous().numpy().data) for tensor in tensors)
    return hashlib.sha256(b"".join(sorted(part.digest() for part in parts))).hexdigest()


def make_synthetic_images(count: int = 2, side: int = 224) -> list[Image.Image]:
    """Fixed pictures of grainy, overlapping discs, made with integers alone so that they never change.

    Discs of all sizes have the statistics of photographs. On smooth patterns, rounding moves a model's features
    several times more than it does on real images.
    """
    y, x = np.ogrid[:side, :side]
    images = []
    for number in range(count):
        drawn = np.frombuffer(hashlib.shake_128(bytes([number])).digest(6 * _DISCS + side * side), np.uint8).astype(int)
        pixels = np.zeros((side, side, 3), int)
        for disc, (left, top, grey, *tint) in enumerate(drawn[: 6 * _DISCS].reshape(-1, 6)):
            radius = 2 * side // (disc // 2 + 1) + 3
            row, column = top * side // 256, left * side // 256
            rows, columns = (slice(max(0, middle - radius), middle + radius) for middle in (row, column))
            inside = (x[:, columns] - column) ** 2 + (y[rows] - row) ** 2 < radius**2
            pixels[rows, columns][inside] = grey * 3 // 4 + np.array(tint) // 4
        pixels += (drawn[6 * _DISCS :].reshape(side, side, 1) - 128) * 10 // 128
        images.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return images


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Return ‖found − expected‖ / ‖expected‖, which is infinite where the shapes differ or a value is NaN."""
    if found.shape != expected.shape:
        return float("inf")
    return float(((found - expected).norm() / expected.norm().clamp_min(1e-12)).nan_to_num(float("inf")))


def make_varied_images() -> list[Image.Image]:
    """Make 16 more such pictures, at several magnifications, contrasts and strengths of colour.

    They stand for all images where a model's activations need a range.
    """
    varied = []
    for number, image in enumerate(make_synthetic_images(2 + 16)[2:]):
        side = image.width >> number % 4
        image = image.resize(image.size, Image.Resampling.BICUBIC, (0, 0, side, side))
        image = ImageEnhance.Contrast(image).enhance(2.5 if number & 4 else 1)
        varied.append(ImageEnhance.Color(image).enhance(3 if number & 8 else 1))
    return varied

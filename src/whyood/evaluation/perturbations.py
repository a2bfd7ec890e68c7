"""The graded perturbations of the CODE paper (Xu-Darme et al., 2023), on its authors' grids, and their scoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageEnhance
from scipy import stats
from torch import Tensor

WEAK, STRONG = 0.3, 0.9


def blur(image: Image.Image, sigma: float) -> Image.Image:
    """Blur with a 3 x 3 Gaussian, with reflected borders."""
    from torchvision.transforms.functional import gaussian_blur  # it takes seconds to import

    return gaussian_blur(image, [3, 3], [sigma, sigma]) if sigma else image


def dim(image: Image.Image, brightness: float) -> Image.Image:
    """Blend with black: 1 is the original."""
    return ImageEnhance.Brightness(image).enhance(brightness)


def rotate(image: Image.Image, degrees: float) -> Image.Image:
    """Rotate anticlockwise about the centre, on the same canvas, by nearest neighbour and filling with black."""
    return image.rotate(degrees, Image.Resampling.NEAREST)


def add_noise(pixels: Tensor, ratio: float, seed: Sequence[int]) -> Tensor:
    """Add Gaussian noise of `ratio` times each channel's range to uint8 pixels, giving floats with 1 as white."""
    values = pixels / 255
    spread = values.amax((1, 2), keepdim=True) - values.amin((1, 2), keepdim=True)
    random = np.random.default_rng([part % 2**64 for part in seed])
    return values + ratio * spread * torch.from_numpy(random.standard_normal(values.shape, dtype=np.float32))


@dataclass(frozen=True)
class Perturbation:
    """One way to degrade an image, and its magnitudes.

    `expected_sign` is that of the correlation between the magnitude and a sound detector's confidence.
    """

    title: str
    unit: str
    magnitudes: tuple[float, ...]
    expected_sign: int
    change: Callable[[Image.Image, float], Image.Image] | None
    """What it does to the resized image. Noise has none: it comes after cropping."""
    neutral: float
    """The magnitude that changes nothing."""


PERTURBATIONS = {
    "noise": Perturbation("Noise", "ratio", tuple(n / 10 for n in range(11)), -1, None, 0),
    "blur": Perturbation("Blur", "σ", (0, 0.1, 0.3, 0.5, 0.7, 1, 2, 5, 10), -1, blur, 0),
    "brightness": Perturbation("Brightness", "factor", tuple(n / 10 for n in range(1, 11)), 1, dim, 1),
    "rotation_forth": Perturbation(
        "Rotation forth", "degrees", (0, 20, 30, 40, 50, 70, 90, 110, 130, 150, 180), -1, rotate, 0
    ),
    "rotation_back": Perturbation(
        "Rotation back", "degrees", (180, 210, 230, 250, 270, 290, 310, 320, 330, 340, 360), 1, rotate, 360
    ),
}


def srcc(magnitudes: ArrayLike, confidences: ArrayLike) -> float:
    """Spearman's rank correlation, with mean ranks for ties. It is NaN for a flat curve."""
    if not np.ptp(np.asarray(confidences)) > 0:
        return float("nan")
    return float(stats.spearmanr(magnitudes, confidences).statistic)


def signed_mean(srccs: ArrayLike, expected_signs: ArrayLike) -> float:
    """The mean of expected sign × SRCC. A flat curve counts as 0: its detector has missed the change."""
    return float(np.mean(np.nan_to_num(np.asarray(srccs, dtype=np.float64)) * np.asarray(expected_signs)))


def grade_correlation(signed: float) -> str:
    """The paper's marks for one expected sign × SRCC, with `flat` where there is none."""
    if np.isnan(signed):
        return "flat"
    signed = round(signed, 9)  # short grids give exactly 0.3 and 0.9, which rounding must not decide
    return "strong" if signed > STRONG else "good" if signed >= WEAK else "weak" if signed > -WEAK else "wrong"

"""The usual strength of each pattern: a location μ and a scale σ of its peaks in the class's normal images."""

import math

import torch
from torch import Tensor

_ITERATIONS = 60


def fit_moments(peaks: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each column of float64 `peaks` (images, patterns)."""
    location = peaks.mean(0)
    return location, peaks.std(0).maximum(_compute_least_scale(location))


def fit_logistic(peaks: Tensor) -> tuple[Tensor, Tensor]:
    """The logistic distribution of greatest likelihood for each column. Its scale is about 0.55 standard deviations.

    The distribution is a scale mixture of Gaussians, so reweighting by tanh(z/2)/z climbs to the one maximum.
    """
    location, deviation = fit_moments(peaks)
    least = _compute_least_scale(location)
    scale = deviation * math.sqrt(3) / math.pi
    for _ in range(_ITERATIONS):
        distances = ((peaks - location) / scale).abs().clamp_min(1e-8)
        weights = (distances / 2).tanh() / distances
        location = (weights * peaks).sum(0) / weights.sum(0)
        scale = (weights * (peaks - location).square()).mean(0).sqrt().maximum(least)
    return location, scale


def compute_confidence(peaks: Tensor, location: Tensor, scale: Tensor) -> Tensor:
    """Return sigmoid((H − μ)/σ) in float64, which is about 0.5 for a typical normal image."""
    return torch.sigmoid((peaks.double() - location) / scale)


def _compute_least_scale(location: Tensor) -> Tensor:
    """Return a floor for σ, so that where the peaks don't vary, rounding doesn't decide whether a pattern is there."""
    return (0.01 * location.abs()).clamp_min(1e-12)

"""What ASH, SCALE and AdaSCALE share: how much of an image's activation lies in its strongest features."""

import torch
from torch import Tensor

from whyood.detectors.numerics.logits import log_sum_exp
from whyood.detectors.numerics.matmul import apply_linear
from whyood.errors import UnsuitedError
from whyood.signals.head import Head
from whyood.signals.store import Store

_GREATEST_EXPONENT = 50  # keeps scaled logits finite in float32


def require_unsigned(data: Store) -> None:
    """Refuse features with negative values. A model's last activation decides this, so one batch shows it."""
    least = float(next(data.batches()).require("features").min())
    if least < 0:
        raise UnsuitedError(f"needs features that are never negative, as after a ReLU, and these reach {least:.3g}")


def count_kept(width: int, percentile: float) -> int:
    """How many of `width` values lie above the percentile: at least one."""
    return max(1, width - round(width * percentile / 100))


def compute_gain(total: Tensor, strongest: Tensor) -> Tensor:
    """Return exp(s₁/s₂), or 1 for an image with no activation."""
    return torch.where(strongest > 0, total / strongest, 0).clamp_max(_GREATEST_EXPONENT).exp()


def compute_scaled_energy(head: Head, features: Tensor, factors: Tensor) -> Tensor:
    """Return −LSE(W·(f·h) + b), with a factor f for each image."""
    return -log_sum_exp(torch.addcmul(head.bias, apply_linear(features, head.weight), factors[:, None]))

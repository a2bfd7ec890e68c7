"""What the methods compute from logits (N, K), in forms that neither overflow nor saturate."""

import math

import torch
from torch import Tensor

from whyood.detectors.numerics.matmul import product
from whyood.signals.head import Head

_ROWS_AT_ONCE = 4096  # the product copies its rows, and a whole set's may not fit in memory
_SHORT_ROW = 32


def logits_of(head: Head, features: Tensor) -> Tensor:
    """`head(features)`, by the faster product."""
    head(features[:0])  # raises where the widths differ
    with torch.autocast("cpu", enabled=False):
        if len(features) <= _ROWS_AT_ONCE:
            return product(features, head.weight, head.bias)
        logits = features.new_empty(len(features), len(head))
        for rows, part in zip(features.split(_ROWS_AT_ONCE), logits.split(_ROWS_AT_ONCE), strict=True):
            part.copy_(product(rows, head.weight, head.bias))
        return logits


def predicted(logits: Tensor, among: Tensor | None = None) -> Tensor:
    """The top class; or, given the sorted classes that were fitted, the place among them of the top one."""
    if among is not None and len(among) < logits.shape[1]:
        logits = logits.index_select(1, among)
    return torch.from_numpy(logits.numpy().argmax(1))  # several times faster than torch's


def for_reducing(logits: Tensor) -> Tensor:
    """The same values, laid out class by class where rows are too short to fill a vector register."""
    if logits.shape[1] >= _SHORT_ROW:
        return logits
    return logits.T[None].contiguous()[0].T  # torch's special copy for two axes is slower on such rows


def top_logit(logits: Tensor) -> Tensor:
    """max_c z_c (N,)."""
    width = logits.shape[1]
    if width >= _SHORT_ROW or not len(logits):
        return logits.amax(1)
    return torch.max_pool1d(logits.reshape(1, -1), width)[0]


def odds(logits: Tensor, temperature: float = 1) -> tuple[Tensor, Tensor]:
    """The top logit (N,), and each class's probability as a share of the top one's (N, K)."""
    logits = for_reducing(logits)
    top = logits.amax(1, keepdim=True)
    return top[:, 0], (logits - top).mul_(math.log2(math.e) / temperature).exp2_()


def probabilities(logits: Tensor, temperature: float = 1) -> Tensor:
    """softmax(z/T)."""
    _, shares = odds(logits, temperature)
    return shares.div_(shares.sum(1, keepdim=True))


def log_sum_exp(logits: Tensor, temperature: float = 1) -> Tensor:
    """T·log Σ_c exp(z_c/T), in float64."""
    top, shares = odds(logits, temperature)
    return top.double().add_(shares.sum(1).log_().double(), alpha=temperature)


def top_probability(logits: Tensor, temperature: float = 1) -> Tensor:
    """max softmax(z/T), in float64. The other classes are summed apart from the top one, whose 1 would hide them."""
    _, shares = odds(logits, temperature)
    total = shares.sum(1)
    others = shares.frac_().sum(1)
    return total.sub_(others).round_().double().add_(others).reciprocal_()

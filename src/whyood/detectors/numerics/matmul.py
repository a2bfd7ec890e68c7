"""The matrix product that the detectors spend their time in."""

import torch
from torch import Tensor
from torch.nn.functional import linear

_WORTH_CONVERTING = 1 << 22  # multiplications
_NARROW = 32  # with no more outputs than this, converting the rows costs as much as the product


def apply_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return rows·weightᵀ + bias, for (N, D) rows and a (K, D) weight.

    Large float32 products go through oneDNN, which on AMD processors is twice as fast as torch's default.
    """
    large = len(weight) > _NARROW and len(rows) >= 8 and len(rows) * weight.numel() >= _WORTH_CONVERTING
    suited = rows.dtype == torch.float32 and rows.is_cpu and torch.backends.mkldnn.is_available()
    if not (large and suited) or torch.compiler.is_exporting():
        return linear(rows, weight, bias)
    return linear(rows.contiguous().to_mkldnn(), weight.contiguous(), bias).to_dense()

"""The matrix product that the detectors spend their time in."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear

_WORTH_CONVERTING = 1 << 22
NARROW = 32


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows·weightᵀ + bias, for (N, D) rows and a (K, D) weight.

    Large float32 products go through oneDNN, which on AMD processors is twice as fast as torch's default.
    """
    large = len(weight) >= 8 and len(rows) >= 8 and len(rows) * weight.numel() >= _WORTH_CONVERTING
    if not (large and rows.dtype == torch.float32 and rows.is_cpu and torch.backends.mkldnn.is_available()):
        return linear(rows, weight, bias)
    if len(weight) > NARROW:
        return linear(rows.contiguous().to_mkldnn(), weight.contiguous(), bias).to_dense()
    # Here copying the rows would cost as much as the product. A 1 x 1 convolution reads them in place, as one line
    # of pixels, and a dilation that changes nothing sends it to oneDNN even on one thread.
    line = rows.contiguous()[None, None].permute(0, 3, 1, 2)
    return conv2d(line, weight[:, :, None, None], bias, dilation=(2, 1))[0, :, 0].T

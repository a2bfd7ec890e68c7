"""Sorting and searching rows. NumPy does both several times faster than torch, but only torch can be exported."""

import numpy as np
import torch
from torch import Tensor


def sort_rows(values: Tensor) -> Tensor:
    """Sort each row in ascending order."""
    if torch.compiler.is_exporting():
        return values.sort(1).values
    return torch.from_numpy(np.sort(values.numpy(), axis=1))


def find_largest(values: Tensor) -> Tensor:
    """Return the column of each row's largest value."""
    if torch.compiler.is_exporting():
        return values.argmax(1)
    return torch.from_numpy(values.numpy().argmax(1))

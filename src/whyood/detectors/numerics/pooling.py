"""Averaging maps over a grid of cells."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d


def average_cells(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Return what `adaptive_avg_pool2d` does, which MPS and ONNX lack where the cells don't divide the map."""
    height, width = maps.shape[2:]
    if height % rows == width % columns == 0:
        return avg_pool2d(maps, (height // rows, width // columns))
    return _make_averaging(rows, height, maps) @ (maps @ _make_averaging(columns, width, maps).T)


def _make_averaging(cells: int, length: int, like: Tensor) -> Tensor:
    """Make a matrix (cells, length) whose rows average the positions that each cell touches."""
    places, starts = torch.arange(length), torch.arange(cells)[:, None] * length
    inside = (((places + 1) * cells > starts) & (places * cells < starts + length)).to(like)
    return inside / inside.sum(1, keepdim=True)

import torch
from hypothesis import given
from hypothesis import strategies as st

from whyood.detectors.numerics.pooling import average_cells

SIDES = st.integers(1, 20)


def test_cells_that_do_not_divide_a_map_overlap():
    assert average_cells(torch.tensor([[[[1.0, 3, 8]]]]), 1, 2).flatten().tolist() == [2, 5.5]


@given(SIDES, SIDES, SIDES, SIDES)
def test_it_is_torchs_adaptive_pooling(height, width, rows, columns):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, (rows, columns))
    torch.testing.assert_close(average_cells(maps, rows, columns), expected)

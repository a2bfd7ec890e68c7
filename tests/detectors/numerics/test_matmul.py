"""Each route of the matrix product, and of the reductions over logits, gives the plain result."""

import pytest
import torch

from whyood.detectors.numerics.logits import compute_top_probability, log_sum_exp
from whyood.detectors.numerics.matmul import apply_linear


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("by_column", [False, True])
def test_against_float64(count, classes, by_column):
    random = torch.Generator().manual_seed(0)
    rows, weight, bias = (torch.randn(shape, generator=random) for shape in ((count, 128), (classes, 128), (classes,)))
    if by_column:
        rows, weight = rows.T.contiguous().T, weight.T.contiguous().T
    exact = rows.double() @ weight.double().T + bias
    logits = apply_linear(rows, weight, bias)
    for found, expected in [
        (logits, exact),
        (apply_linear(rows, weight), exact - bias),
        (log_sum_exp(logits, 2), 2 * (exact / 2).logsumexp(1)),
        (compute_top_probability(logits), exact.softmax(1).amax(1)),
    ]:
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-4)

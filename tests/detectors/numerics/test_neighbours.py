"""The search is exact, with or without its bfloat16 shortlist."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from whyood.detectors.numerics import neighbours
from whyood.detectors.numerics.neighbours import Neighbours


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str, scope="module")
def shortlisting(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_COARSE_FROM", 0)
        patch.setattr(neighbours, "_TABLE_BYTES", 1 << 16)
        patch.setattr(neighbours, "is_native", lambda dtype, _: dtype == request.param)
        yield


def assert_exact(bank, queries, k):
    distances, rows = Neighbours(bank).search(queries, k)
    table = torch.cdist(queries.double(), bank.double(), compute_mode="donot_use_mm_for_euclid_dist")
    for expected in (table.topk(k, largest=False).values, table.gather(1, rows)):
        torch.testing.assert_close(distances.double(), expected, rtol=1e-5, atol=0)
    assert all(len(set(found)) == k for found in rows.tolist())


@given(st.integers(0, 1000), st.sampled_from([1, 5]), st.sampled_from([0.03, 1]), st.sampled_from([0, 30]))
def test_clusters_too_tight_for_bfloat16(shortlisting, seed, k, spread, offset):
    random = torch.Generator().manual_seed(seed)
    rows = spread * torch.randn(1230, 24, generator=random) + torch.randn(3, 24, generator=random).repeat(410, 1)
    rows += offset
    assert_exact(rows[:1200], rows[1190:], k)


def test_copies_and_the_whole_bank(shortlisting):
    bank = torch.eye(3).repeat(500, 1)
    assert_exact(bank, torch.eye(3), 5)
    assert_exact(bank[:7], torch.rand(2, 3, generator=torch.Generator().manual_seed(0)), 7)


def test_no_queries():
    distances, rows = Neighbours(torch.eye(3)).search(torch.zeros(0, 3), 2)
    assert distances.shape == rows.shape == (0, 2)

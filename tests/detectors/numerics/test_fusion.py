import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from whyood.detectors.numerics.fusion import Fusion
from whyood.errors import WhyoodError

NORMAL = np.array([[1, 10], [2, 20], [3, 30], [4, 40], [900, 50]])


def test_by_hand():
    fusion = Fusion(**Fusion.fit(NORMAL).state())
    scores = np.array([[5, 30], [3, 70]])
    assert fusion.standardise(scores) == pytest.approx(np.array([[1.349, 0], [0, 2.698]]))
    assert fusion.combine(scores) == pytest.approx([math.log((math.exp(z) + 1) / 2) for z in (1.349, 2.698)])
    assert fusion.find_leaders(scores).tolist() == [0, 1]


def test_log_weights_shift_columns_of_any_length():
    fusion = Fusion.weighted([NORMAL[:, 0], NORMAL[1:4, 1]], [0, -2])
    assert fusion.standardise([[3, 40]]) == pytest.approx(np.array([[0, 1.349 - 2]]))


def test_a_few_scores_that_agree_get_the_usual_spread():
    assert Fusion.fit([[1], [1.001], [1.002], [1.003]], usual=0.2).spread.tolist() == [0.1]


def test_columns_that_see_nothing_do_not_hide_one_that_does():
    fusion = Fusion(np.zeros(10), np.ones(10))
    assert fusion.combine([[8] + [-3] * 9])[0] > fusion.combine([[2] * 10])[0]


@given(arrays(float, (6, 2), elements=st.sampled_from([0, 1, 1e-20, -1e12, 0.1 + 0.2, 0.3])))
def test_finite_and_rising_whatever_the_ties(normal):
    fusion = Fusion.fit(normal)
    assert fusion.combine(normal).isfinite().all()
    assert (fusion.combine(normal + np.abs(normal) + 1) >= fusion.combine(normal)).all()


@pytest.mark.parametrize("normal", [np.zeros((0, 2)), np.zeros(3), [[1, np.nan]]])
def test_refuses_what_it_cannot_scale(normal):
    with pytest.raises(WhyoodError, match="must be finite"):
        Fusion.fit(normal)

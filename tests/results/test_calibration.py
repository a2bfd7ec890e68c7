import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from whyood.results.calibration import Calibration, count_needed, count_to_hold_out, find_discoveries
from whyood.results.drift import LEVEL, compute_drift_p_value, count_most_by_chance


def test_p_values_by_hand():
    calibration = Calibration.of(np.array([3.0, 1, 2, 2]))
    assert calibration.p_values(np.array([0, 1.5, 2, 3, 9.0])).tolist() == [1, 0.8, 0.8, 0.4, 0.2]
    assert (calibration.threshold(0.2), calibration.threshold(0.5), calibration.threshold(0.1)) == (3, 2, np.inf)
    assert calibration.compute_achieved_rate(0.5) == 0.4


def test_within_one_set_a_p_value_is_a_rank():
    scores = np.array([4.0, 1, 2, 3])
    assert Calibration.of(scores, ranks_within_set=True).p_values(scores).tolist() == [0.25, 1, 0.75, 0.5]
    assert Calibration.of(scores, ranks_within_set=True).threshold(0.25) == 3


@pytest.mark.parametrize(("rate", "needed"), [(0.05, 19), (0.01, 99), (0.1, 9), (0.03, 33), (0.001, 999)])
def test_the_fewest_images_that_can_raise_an_alarm(rate, needed):
    assert count_needed(rate) == needed
    for count in (needed - 1, needed):
        assert (Calibration.of(np.zeros(count)).p_values(np.ones(1))[0] <= rate) == (count == needed)


def test_the_held_out_count_meets_the_rate_exactly():
    assert [count_to_hold_out(n, 0.05) for n in (30, 100, 800, 10**6)] == [19, 19, 199, 4999]


@given(st.lists(st.integers(0, 8), min_size=2, max_size=40), st.floats(0.01, 0.9))
def test_at_most_the_rate_is_flagged_whichever_image_is_the_new_one(values, rate):
    scores = np.array(values, float)
    left_out = [Calibration.of(np.delete(scores, i)) for i in range(len(scores))]
    flagged = [c.p_values(scores[[i]])[0] <= rate for i, c in enumerate(left_out)]
    assert np.mean(flagged) <= rate
    assert flagged == [score > c.threshold(rate) for score, c in zip(scores, left_out, strict=True)]


@given(st.lists(st.floats(1e-4, 1), min_size=1, max_size=30))
def test_discoveries_agree_with_scipy(p_values):
    assert (find_discoveries(np.array(p_values), 0.1234) == (stats.false_discovery_control(p_values) <= 0.1234)).all()


def test_the_drift_test_allows_for_a_small_shared_calibration_set():
    """Taking the 500 p-values as independent would find drift in about half of these batches."""
    random = np.random.default_rng(0)
    found = [compute_drift_p_value(random.normal(size=39), random.normal(size=500), 0.05) for _ in range(300)]
    assert np.mean(np.array(found) <= 0.1) <= 0.13
    assert np.mean(np.array(found) <= LEVEL) <= 0.025


def test_the_drift_test_finds_a_shift_and_a_few_far_images():
    random = np.random.default_rng(0)
    normal, new = random.normal(size=(2, 400))
    assert compute_drift_p_value(normal, new, 0.05) > LEVEL
    assert compute_drift_p_value(normal, new + 0.4, 0.05) < LEVEL
    assert compute_drift_p_value(normal, np.append(new[:350] - 0.2, np.full(50, 9)), 0.05) < LEVEL
    assert compute_drift_p_value(normal, new[:3], 0.05) is None
    assert compute_drift_p_value(np.ones(19), np.ones(20), 0.05) == 1


def test_the_most_by_chance_matches_a_simulation():
    random = np.random.default_rng(0)
    alarms = (random.random((4000, 200)) > np.sort(random.random((4000, 99)))[:, [-5]]).sum(1)
    assert count_most_by_chance(200, 99, 0.05) == pytest.approx(np.quantile(alarms, 0.975), abs=1)

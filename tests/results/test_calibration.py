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


def test_interpolated_p_values_by_hand():
    calibration = Calibration(np.array([1.0, 2, 4, 8]), interpolated=True)
    found = calibration.p_values(np.array([0, 1, 1.5, 3, 4, 7, 8, 99]))
    assert found.tolist() == pytest.approx([1, 1, 0.7, 0.5, 0.4, 0.25, 0.2, 0.2], abs=1e-5)
    assert (calibration.threshold(0.3), calibration.threshold(0.19)) == (pytest.approx(6), np.inf)


@given(st.lists(st.integers(0, 9), min_size=3, max_size=30), st.floats(0.26, 0.7), st.integers(-2, 40))
def test_an_interpolated_verdict_agrees_with_the_threshold(values, rate, quarter):
    calibration, score = Calibration(np.sort(np.array(values, float)), interpolated=True), quarter / 4 + 0.013
    assert (calibration.p_values(np.array([score]))[0] <= rate) == (score > calibration.threshold(rate))


def test_thirty_images_meet_a_rate_that_lies_between_their_steps():
    normal = np.sort(np.random.default_rng(0).normal(size=(4000, 30)))
    rates = [stats.norm.sf([Calibration(row, False, between).threshold(0.05) for row in normal]) for between in (0, 1)]
    assert np.mean(rates, 1) == pytest.approx([1 / 31, 0.046], abs=0.003)


def test_each_group_weighs_the_same():
    scores, groups = np.array([1.0, 2, 3, 4, 5, 6, 10, 20]), np.array([0] * 6 + [1, 2])
    calibration = Calibration.of_groups(scores, groups, 3, interpolated=True)
    assert calibration.scores.tolist() in ([3, 10, 20], [4, 10, 20])
    assert calibration.describe_beyond(20) is None
    assert calibration.describe_beyond(20.1) == "just beyond all 8 normal images"
    assert calibration.describe_beyond(35) == "beyond all 8 normal images, and 2.5 times as far out as the furthest"

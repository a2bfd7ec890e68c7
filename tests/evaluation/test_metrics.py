import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from whyood.errors import WhyoodError
from whyood.evaluation import metrics

tied_scores = st.lists(st.integers(0, 6), min_size=1, max_size=45)


def test_a_case_with_ties_worked_by_hand():
    # From the top, (recall, precision) runs (1/3, 1), (2/3, 2/3), (1, 1/2) for the unusual images,
    # and from the bottom (1/4, 1), (3/4, 3/4), (1, 2/3) for the normal ones.
    assert metrics.compute_all_metrics([0, 1, 1, 2], [1, 2, 3]) == pytest.approx(
        {
            "auroc": (2 + 3.5 + 4) / 12,
            "aupr_out": (1 + 5 / 6 + 7 / 12) / 3,
            "aupr_in": 1 / 4 + 7 / 16 + 17 / 96,
            "average_precision": (1 + 2 / 3 + 1 / 2) / 3,
            "fpr95_ood_accepted": 2 / 3,
            "fpr95_id_rejected": 3 / 4,
            "f1": 1 / 2,
            "balanced_accuracy": 2 / 3,
        }
    )


def test_scores_that_are_all_equal_are_at_chance():
    found = metrics.compute_all_metrics([5] * 3, [5])
    assert (found["auroc"], found["average_precision"], found["aupr_out"]) == (0.5, 0.25, 0.625)
    assert (found["fpr95_ood_accepted"], found["fpr95_id_rejected"], found["f1"]) == (1, 1, 0)


def test_the_two_meanings_of_fpr95_differ():
    normal, unusual = np.arange(100), np.arange(90, 110)
    assert metrics.fpr95_ood_accepted(normal, unusual) == 5 / 20  # 90 to 94
    assert metrics.fpr95_id_rejected(normal, unusual) == 9 / 100  # 91 to 99


@given(tied_scores, tied_scores)
def test_definitions_hold_on_tied_scores(normal, unusual):
    gaps = np.subtract.outer(unusual, normal)
    assert metrics.auroc(normal, unusual) == pytest.approx(np.mean((np.sign(gaps) + 1) / 2))
    truth, scores = [0] * len(normal) + [1] * len(unusual), np.array(normal + unusual)
    false, true, _ = sk.roc_curve(truth, scores, drop_intermediate=False)
    assert metrics.fpr95_id_rejected(normal, unusual) == pytest.approx(false[np.argmax(true >= 0.95)])
    flagged = scores > 3
    assert metrics.verdict_metrics(flagged[: len(normal)], flagged[len(normal) :]) == pytest.approx(
        {"f1": sk.f1_score(truth, flagged), "balanced_accuracy": sk.balanced_accuracy_score(truth, flagged)}
    )


@pytest.mark.parametrize("decimals", [0, 6])
def test_metrics_equal_pytorch_oods(decimals):
    peer = pytest.importorskip("pytorch_ood.metrics").OODMetrics()
    random = np.random.default_rng(0)
    normal, unusual = random.normal(0, 1, 301).round(decimals), random.normal(1, 2, 207).round(decimals)
    peer.update(torch.tensor([*normal, *unusual]), torch.tensor([0] * 301 + [-1] * 207))
    theirs, ours = peer.compute(), metrics.compute_all_metrics(normal, unusual)
    names = {"AUROC": "auroc", "AUPR-IN": "aupr_in", "AUPR-OUT": "aupr_out", "FPR95TPR": "fpr95_id_rejected"}
    assert {name: ours[own] for name, own in names.items()} == pytest.approx({n: theirs[n] for n in names}, abs=1e-6)


def test_one_vs_rest_weighs_classes_by_size():
    # AUROC by class: 3/4, 1, 1. Average precision: 5/6, 1, 1. F1: 2/3, 2/3, 1. The last column has no images.
    probabilities = [[0.7, 0.2, 0.1, 0], [0.2, 0.5, 0.3, 0], [0.3, 0.6, 0.1, 0], [0.1, 0.1, 0.8, 0]]
    assert metrics.one_vs_rest([0, 0, 1, 2], probabilities) == pytest.approx(
        {"accuracy": 3 / 4, "auroc": 7 / 8, "average_precision": 11 / 12, "f1": 3 / 4}
    )


def test_the_fast_bootstrap_draws_the_same_aurocs_as_the_plain_one():
    random = np.random.default_rng(1)
    normal, unusual = np.sort(random.integers(0, 9, 60)), random.integers(3, 12, 40)
    fast = np.quantile(metrics.resample_aurocs(normal, [unusual], resamples=50)[0], [0.025, 0.975])
    assert fast == pytest.approx(metrics.interval(metrics.auroc, normal, unusual, resamples=50))
    assert metrics.resample_aurocs([0], [[1], [0, 0]], resamples=2).tolist() == [[1, 1], [0.5, 0.5]]


def test_intervals_cover_the_true_auroc():
    random, covered = np.random.default_rng(2), 0
    for _ in range(100):  # the true AUROC is Φ(1/√2)
        drawn = metrics.resample_aurocs(random.normal(0, 1, 80), [random.normal(1, 1, 80)], resamples=200)
        covered += np.quantile(drawn, 0.025) < 0.76025 < np.quantile(drawn, 0.975)
    assert 88 <= covered <= 99


@pytest.mark.parametrize("bad", [[], [1, np.nan], [[1, 2]]])
def test_bad_scores_are_refused(bad):
    with pytest.raises(WhyoodError, match="finite scores"):
        metrics.compute_all_metrics([1, 2], bad)

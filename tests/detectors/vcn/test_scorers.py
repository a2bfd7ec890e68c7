"""What is saved as plain arrays gives what scikit-learn's own models do."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import OneClassSVM
from sklearn.utils.class_weight import compute_sample_weight

from whyood.archive import read_archive, write_archive
from whyood.detectors.vcn import SCORERS, Scorer
from whyood.detectors.vcn.scorers import Logistic


def blobs(count, classes, seed):
    labels = np.arange(count) % (classes + 1) % classes  # class 0 is twice the size of the others
    rows = np.random.default_rng(seed).normal(size=(count, 6)) + np.eye(6)[labels] * 2
    return rows.astype(np.float32), labels


def through_a_file(scorer, folder):
    write_archive(folder / "saved", "scorer", scorer.state())
    return Scorer.restore(read_archive(folder / "saved", "scorer"))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["logistic", "boosting", "forest"])
def test_probabilities_are_scikit_learns(name, classes, tmp_path):
    (rows, labels), (new, _) = blobs(90, classes, 0), blobs(50, classes, 1)
    peer = {
        "logistic": LogisticRegression(alpha=rows.var(0).sum() / Logistic.STRENGTH, max_iter=1000),
        "boosting": GradientBoostingClassifier(n_estimators=200, max_features="sqrt", init="zero", random_state=0),
        "forest": RandomForestClassifier(200, max_leaf_nodes=1024, random_state=0),
    }[name].fit(rows, labels, compute_sample_weight("balanced", labels))
    expected = peer.predict_proba(new)
    if name == "forest":
        expected = (200 * expected + 0.5) / (200 + 0.5 * classes)
    scorer = through_a_file(SCORERS[name]().fit(rows, labels), tmp_path)
    np.testing.assert_allclose(scorer.probabilities(new), expected, atol=1e-4)
    np.testing.assert_array_equal(scorer.decide(new), expected[:, 0] < 0.5)
    assert scorer.probabilities(new[:0]).shape == (0, classes)


def test_the_one_class_svm_is_scikit_learns_and_ranks_far_rows_too(tmp_path):
    rows, new = blobs(90, 2, 0)[0], blobs(50, 3, 1)[0]
    peer, scorer = OneClassSVM().fit(rows), through_a_file(SCORERS["ocsvm"]().fit(rows), tmp_path)
    np.testing.assert_allclose(peer.offset_ * np.exp(-scorer.score(new)), peer.score_samples(new), rtol=1e-5)
    np.testing.assert_array_equal(scorer.decide(new), peer.predict(new) < 0)
    assert np.diff(scorer.score(np.outer([1e3, 2e3], np.ones(6)))) > 0


def test_mahalanobis_by_hand(tmp_path):
    """Classes at 0 and 10 with variance 4: 3 is 1.5 deviations from the first, and 14 is 2 from the second."""
    scorer = SCORERS["mahalanobis"]().fit(np.float32([[-2], [2], [8], [12]]), [0, 0, 7, 7])
    assert through_a_file(scorer, tmp_path).score(np.float32([[3], [14]])) == pytest.approx([1.125, 2])


def test_prototypes_keep_only_distinct_kinds_apart_and_measure_each_by_its_spread():
    random = np.random.default_rng(0)
    tight, loose = random.normal(0, 1, (300, 30)), random.normal(10, 3, (300, 30))
    assert len(SCORERS["prototypes"]().fit(loose).prototypes_) == 1
    scorer = SCORERS["prototypes"]().fit(np.vstack([tight, loose]))
    assert sorted(scorer.prototypes_.mean(axis=1)) == pytest.approx([0, 10], abs=0.1)
    # Variances of 30 and 270, each a quarter of the way to the pooled 150.
    assert sorted(scorer.spreads_) == pytest.approx([60, 240], rel=0.05)
    assert scorer.score(np.full((1, 30), 2.0)) == pytest.approx(120 / 60, rel=0.06)


@pytest.mark.parametrize("seed", range(6))
def test_equal_rows_on_the_svms_boundary_are_normal(seed):
    rows = blobs(100, 2, seed)[0]
    rows[:80] = rows[0]
    assert SCORERS["ocsvm"]().fit(rows).decide(np.stack([rows[0], rows[0] + 9])).tolist() == [False, True]

import numpy as np
import pytest

from tests import toys
from whyood.results.accuracy import Accuracy, compute_risks


def test_risks_by_hand():
    correct, scores = np.array([False, True, True, False]), np.array([9.0, 1, 5, 5])
    assert compute_risks(correct, scores).tolist() == pytest.approx([0, 1 / 4, 1 / 3, 1 / 2])


def test_accuracy_by_hand():
    correct, kept = np.array([True, True, True, False]), np.array([True, True, False, False])
    assert Accuracy.of(correct, kept, np.array([0.9, 0.5, 0.6, 0.8])) == Accuracy(4, 0.75, 0.5, 1, 0.5)
    assert Accuracy.of(correct, kept & False, np.ones(4)) is None


def test_the_summary_counts_an_image_of_no_class_as_wrong(toy_monitor, new_folder):
    results = toy_monitor.score(new_folder)
    accuracy = results.summary.accuracy
    assert (accuracy.images, accuracy.of_all, accuracy.of_kept) == (40, 0.75, 1)
    assert accuracy.coverage == 1 - results.rejected.mean() and accuracy.by_softmax <= 1
    assert "Accuracy: 75.0% on all 40 labelled images, and 100.0%" in str(results)
    assert results[:10].summary.to_dict()["accuracy"]["of_all"] == 1


def test_labels_may_be_output_numbers_and_must_name_a_class(toy_monitor):
    images = toys.pictures(9, 700)[0]
    assert toy_monitor.score(images, labels=[0, 1, 1] * 3).summary.accuracy.of_all == pytest.approx(2 / 3)
    assert toy_monitor.score(images, labels=["monday"] * 9).summary.accuracy is None

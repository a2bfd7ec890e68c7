"""Detectors used alone, on arrays as users have them."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from whyood.detectors import KNN, MDS, SHE, Energy, ReAct, create_detector
from whyood.errors import UnsuitedError, WhyoodError

RANDOM = np.random.default_rng(0)
FEATURES = np.round(RANDOM.random((60, 8)) * 16)
LABELS = np.arange(60) % 3
HEAD = (RANDOM.normal(size=(3, 8)), RANDOM.normal(size=3))
LOGITS = FEATURES @ HEAD[0].T + HEAD[1]


def read_only(array):
    array = array.astype(np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        read_only,
        lambda array: array.astype(np.uint8),
        lambda array: array[::-1].copy()[::-1],
        lambda array: torch.tensor(array, dtype=torch.bfloat16),
        lambda array: torch.tensor(array, dtype=torch.float32).requires_grad_(),
        lambda array: torch.tensor(array.T.copy(), dtype=torch.float32).T,
    ],
)
@pytest.mark.parametrize("name", ["knn", "mds", "react", "ash"])
@pytest.mark.filterwarnings("error")
def test_any_kind_of_array(name, convert):
    expected = create_detector(name).fit(features=FEATURES, head=HEAD).score(features=FEATURES)
    found = create_detector(name).fit(features=convert(FEATURES), head=HEAD).score(features=convert(FEATURES))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


def test_a_fitted_detector_does_not_follow_the_callers_arrays():
    features, head = torch.tensor(FEATURES, dtype=torch.float32), nn.Linear(8, 3)
    detectors = [detector.fit(features=features, head=head) for detector in (KNN(), ReAct())]
    before = [detector.score(features=FEATURES) for detector in detectors]
    features.zero_()
    nn.init.zeros_(head.weight)
    np.testing.assert_array_equal([detector.score(features=FEATURES) for detector in detectors], before)


def test_logits_follow_from_a_head():
    found = Energy().fit(features=FEATURES, head=HEAD).score(features=FEATURES)
    np.testing.assert_allclose(found, Energy().fit(logits=LOGITS).score(logits=LOGITS), rtol=1e-5)


def test_without_labels_the_predicted_classes_or_one_class_stand_in():
    def scores(**given):
        return MDS().fit(features=FEATURES, **given).score(features=FEATURES).tolist()

    assert scores(logits=LOGITS) == scores(labels=LOGITS.argmax(1)) != scores()
    assert scores() == scores(labels=[4] * 60)
    assert scores(labels=np.array(["b", "a", "c"])[LABELS]) == pytest.approx(scores(labels=LABELS), rel=1e-5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": FEATURES[0]}, "features must have the shape (images, values), not (8,)"),
        ({"features": [["a"]]}, "features must be an array of numbers"),
        ({"features": FEATURES[:0], "logits": LOGITS[:0]}, "no images"),
        ({"features": FEATURES, "logits": LOGITS[:9]}, "differ in length: features 60, logits 9"),
        ({"features": np.where(np.arange(60)[:, None] == 17, np.nan, FEATURES)}, "row 17 holds NaN"),
        ({"features": FEATURES, "logits": LOGITS, "labels": LABELS - 1}, "whole numbers from 0 up"),
        ({"features": FEATURES, "logits": LOGITS, "labels": LABELS + 1}, "label 3, but only 3 logits"),
        ({"features": FEATURES, "logits": LOGITS, "labels": ["cat", "dog"] * 30}, "2 class names to 3 logits"),
        ({"features": FEATURES, "logits": LOGITS, "labels": ["cat", None] * 30}, "labels must be names"),
        ({"features": FEATURES[:, :5], "head": HEAD}, "the head takes 8 features, not 5"),
        ({"feature": FEATURES}, "no option 'feature'; did you mean features?"),
        ({"data": FEATURES}, "as in features=..."),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(WhyoodError, match=re.escape(message)):
        SHE().fit(**arrays)


def test_scoring_refuses_another_width_and_infinity():
    detector = KNN().fit(features=FEATURES)
    with pytest.raises(WhyoodError, match="fitted on 8 features, not 5"):
        detector.score(features=FEATURES[:, :5])
    with pytest.raises(WhyoodError, match="row 1 holds NaN or infinity"):
        detector.score(features=[[0] * 8, [np.inf] * 8])


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("ash", {"features": FEATURES - 2, "head": HEAD}, "ash needs features that are never negative"),
        ("scale", {"features": FEATURES - 2, "head": HEAD}, "scale needs features that are never negative"),
        ("react", {"features": FEATURES}, "react needs a linear head"),
        ("msp", {"features": FEATURES}, "msp needs logits"),
        ("energy", {"logits": LOGITS[:, :1]}, "energy needs at least two classes"),
        ("rmds", {"features": FEATURES}, "rmds needs images of at least two classes"),
        ("knn", {"features": FEATURES[:20]}, "knn needs at least k = 50 images to fit on, and has 20"),
        ("vim:d=8", {"features": FEATURES, "head": HEAD}, "vim needs d below 8"),
        ("mds", {"features": np.ones((2, 200_704))}, "mds needs at most 8,192 features"),
        ("gram", {"logits": LOGITS}, "gram needs inner feature maps"),
        ("odin", {"pixels": np.zeros((1, 3, 4, 4), np.uint8), "head": HEAD}, "odin needs the model itself"),
    ],
)
def test_an_unsuited_method_says_why(name, arrays, message):
    with pytest.raises(UnsuitedError, match=re.escape(message)):
        create_detector(name).fit(**arrays)


def test_a_file_of_another_method_is_refused(tmp_path):
    KNN().fit(features=FEATURES).save(tmp_path / "knn")
    with pytest.raises(WhyoodError, match="holds a KNN, not a MDS"):
        MDS.load(tmp_path / "knn")


@pytest.mark.parametrize("name", ["gram", "fnrd"])
def test_ranges_of_one_class_need_no_logits(name):
    arrays = {"features": FEATURES, "layers": [FEATURES.reshape(60, 2, 2, 2)]}
    new = {"features": 2 * FEATURES, "layers": [2 * arrays["layers"][0]]}
    expected = create_detector(name).fit(**arrays, logits=LOGITS, labels=[1] * 60).score(**new, logits=LOGITS)
    np.testing.assert_array_equal(create_detector(name).fit(**arrays).score(**new), expected)
    with pytest.raises(UnsuitedError, match=f"{name} needs logits to choose among several classes"):
        create_detector(name).fit(**arrays, labels=LABELS)

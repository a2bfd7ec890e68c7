"""Kinds of numerical fault that detectors are known for. The contract covers direction, batches and state."""

from functools import partial
from math import exp

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.detectors.names import BASELINES
from whyood.detectors import Gram, Need, Store, create_detector
from whyood.errors import UnsuitedError, WhyoodError

ON_ARRAYS = [name for name in BASELINES if Need.PIXELS not in create_detector(name).needs]
MAHALANOBIS = ["mds", "rmds", "mds++", "rmds++"]


def clusters(count, width, classes=(0, 1, 2)):
    """Training arrays, and new ones of which the second half lies between the classes."""
    random = np.random.default_rng(0)
    means = 4 * random.random((max(classes) + 1, width)) ** 4

    def arrays(centres):
        features = centres + 0.3 * random.random(centres.shape)
        logits = features @ means.T - np.square(means).sum(1) / 2
        return {"features": features, "logits": logits / 8, "layers": [features.reshape(-1, width // 4, 2, 2)]}

    labels = np.resize(classes, count)
    train = arrays(means[labels]) | {"labels": labels, "head": (means / 8, -np.square(means).sum(1) / 16)}
    return train, arrays(np.vstack([means[np.resize(classes, 30)], [means[list(classes)].mean(0)] * 30]))


def auroc(scores):
    return roc_auc_score(np.arange(60) >= 30, scores)


@pytest.mark.parametrize("name", MAHALANOBIS)
@pytest.mark.parametrize(("count", "constant"), [(300, True), (12, False), (3, False)])
def test_singular_covariance_at_any_scale(name, count, constant):
    train, new = clusters(count, 64)
    if constant:
        train["features"][:, :5] = new["features"][:, :5] = [0, 0, 0, 1, 7]

    def scores(scale):
        detector = create_detector(name).fit(features=scale * train["features"], labels=train["labels"])
        return detector.score(features=scale * new["features"])

    assert auroc(scores(1)) == 1
    for scale in (1000, 0.001):
        np.testing.assert_allclose(scores(scale), scores(1), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["mds", "rmds", "mds:shrinkage=0"])
def test_a_large_offset_costs_no_precision(name):
    train, new = clusters(300, 16)
    train["features"], new["features"] = (np.round(64 * side["features"]) / 64 for side in (train, new))
    fit = partial(create_detector(name).fit, labels=train["labels"])
    expected = fit(features=train["features"]).score(features=new["features"])
    found = fit(features=train["features"] + 10_000).score(features=new["features"] + 10_000)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3 * np.ptp(expected))


def test_vim_keeps_its_dimensions_when_the_origin_is_far():
    train, _ = clusters(300, 16)
    weight, bias = train["head"]
    assert len(create_detector("vim:d=8").fit(features=train["features"], head=(weight, bias + 1e4)).residual_) == 8


@pytest.mark.parametrize(
    ("name", "expected"),
    [("msp", -1), ("maxlogit", -1000), ("energy", -1000), ("gen", 2 * exp(-100)), ("klm", 0), ("gradnorm", -2)],
)
def test_saturated_softmax(name, expected):
    arrays = {"logits": [[1000, 0], [0, 1000]], "features": [[1], [1]]}
    assert create_detector(name).fit(**arrays).score(**arrays) == pytest.approx([expected] * 2, rel=1e-5, abs=1e-20)


@pytest.mark.parametrize("spec", ["msp", "gen", "msp:temperature=1e9"])
def test_scores_keep_their_order_where_float32_probabilities_tie(spec):
    logits = [[20, 0, 0], [25, 0, 0], [30, 0, 0]]
    assert (np.diff(create_detector(spec).fit(logits=logits).score(logits=logits)) < 0).all()


def test_klm_is_finite_where_a_template_has_zeros():
    scores = create_detector("klm").fit(logits=[[1000, 0, 0]]).score(logits=[[0, 0, 0], [0, 1000, 0]])
    assert 10 < scores[0] < scores[1] < np.inf


@pytest.mark.parametrize("name", ON_ARRAYS)
def test_twenty_identical_images(name):
    train, new = clusters(1, 16)
    same = {key: np.repeat(train[key], 20, 0) for key in ("features", "logits", "labels")}
    same["layers"] = [np.repeat(train["layers"][0], 20, 0)]
    detector = create_detector("knn:k=20" if name == "knn" else name)
    if name in ("rmds", "rmds++", "vim"):
        with pytest.raises(UnsuitedError, match=r"two classes|features that vary"):
            detector.fit(**same, head=train["head"])
        return
    scores = detector.fit(**same, head=train["head"]).score(**same)
    assert np.isfinite(detector.score(**new)).all()
    assert scores == pytest.approx([scores[0]] * 20, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", [name for name in ON_ARRAYS if Need.LABELS in create_detector(name).needs])
def test_labels_with_gaps(name):
    """Classes 0, 2 and 7 give what 0, 1 and 2 do, even where a class with no images has the top logit."""
    train, new = clusters(90, 16, (0, 2, 7))
    del train["head"]
    new["logits"][:, 4] = 99
    found = create_detector(name).fit(**train).score(**new)
    train["labels"] = np.searchsorted([0, 2, 7], train["labels"])
    train["logits"], new["logits"] = (side["logits"][:, [0, 2, 7]] for side in (train, new))
    np.testing.assert_allclose(found, create_detector(name).fit(**train).score(**new), rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in ON_ARRAYS if name not in ("knn", "nnguide")])
def test_fitting_streams(name, monkeypatch):
    """Many small batches give what one does, and no more rows than a batch are ever read at once."""
    train, new = clusters(240, 16)
    expected = create_detector(name).fit(**train).score(**new)
    batches, take, gather = Store.batches, Store.take, Store.gather

    def small(read):
        def checked(store, what):
            found = read(store, what)
            assert len(found) <= 7 or what == "labels"
            return found

        return checked

    monkeypatch.setattr(Store, "batches", lambda store, size=None: batches(store, 7))
    monkeypatch.setattr(Store, "take", small(take))
    monkeypatch.setattr(Store, "gather", small(gather))
    np.testing.assert_allclose(
        create_detector(name).fit(**train).score(**new), expected, rtol=1e-3, atol=1e-4 * np.ptp(expected)
    )


@pytest.mark.parametrize("name", ["knn", "nnguide"])
def test_a_bank_is_capped_and_keeps_every_class(name):
    labels = np.arange(300) % 6
    detector = create_detector(f"{name}:k=1,bank=12").fit(
        features=np.eye(6)[labels], logits=np.eye(6)[labels], labels=labels
    )
    assert detector.bank_[:, :6].sum(0).tolist() == pytest.approx([2] * 6)


@pytest.mark.parametrize("name", ["gram", "fnrd"])
def test_maps_are_reduced_to_a_size_that_does_not_grow_with_their_positions(name):
    (tap,) = create_detector(name).taps
    assert tap.reduce(torch.rand(1, 8, 56, 56)).shape == tap.reduce(torch.rand(1, 8, 7, 7)).shape


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_grams_high_powers_neither_overflow_nor_vanish(scale):
    maps = torch.rand(2, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    (tap,) = Gram(powers=10).taps
    torch.testing.assert_close(tap.reduce(maps * scale) / scale**2, tap.reduce(maps), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["vim", "nnguide"])
def test_direction_holds_when_every_logit_is_negative(name):
    train, new = clusters(90, 16)
    new["features"][30:] = np.random.default_rng(0).random((30, 16))
    weight, bias = train["head"]
    detector = create_detector(name).fit(features=train["features"], head=(weight, bias - 100))
    assert auroc(detector.score(features=new["features"])) > 0.95


def test_nnguide_is_not_reassured_by_two_negative_factors():
    detector = create_detector("nnguide:k=1").fit(features=[[1, 0]], logits=[[5, 0]])
    normal, unusual = detector.score(features=[[1, 0], [-1, 0]], logits=[[5, 0], [-50, -50]])
    assert unusual > 0 > normal


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ON_ARRAYS)
def test_a_row_that_is_not_finite_is_refused(name, value):
    train, new = clusters(60, 16)
    detector = create_detector(name).fit(**train)
    for arrays, call in ((new, detector.score), (train, detector.fit)):
        arrays["features"][3, 0] = arrays["logits"][3, 0] = value
        with pytest.raises(WhyoodError, match="row 3 holds NaN or infinity"):
            call(**arrays)

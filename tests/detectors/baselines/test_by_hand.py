"""Each method on a case small enough to work out on paper. No peer is needed."""

from math import exp, log, sqrt

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from whyood.detectors import ODIN, AdaSCALE, Context, Gram, create_detector
from whyood.models.network import Network
from whyood.models.preprocess import Preprocess

HEAD = ([[1.0, 0, 2, 0], [0, 1, 0, -1]], [0.5, 0])
FEATURES = [[4.0, 3, 2, 1]]  # logits 8.5 and 2
SQUARES = [[-1, -2], [-1, 2], [1, -2], [1, 2], [9, -2], [9, 2], [11, -2], [11, 2]]  # variances 1 and 4


def lse(*values):
    return log(sum(map(exp, values)))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("msp", -0.6),
        ("msp:temperature=0.5", -36 / 46),
        ("maxlogit", -log(6)),
        ("energy", -log(10)),
        ("energy:temperature=0.5", -log(46) / 2),
        ("gen", 0.24**0.1 + 0.21**0.1 + 0.09**0.1),
        ("gen:gamma=1,m=2", 0.24 + 0.21),
        ("gen:gamma=0.5,m=1", sqrt(0.24)),
        ("gradnorm", -5 * (0.1 + 0.8 + 0.7)),
    ],
)
def test_from_probabilities_of_three_six_and_one_tenths(spec, expected):
    arrays = {"logits": np.log([[3, 6, 1]]), "features": [[2, -3]]}
    assert create_detector(spec).fit(**arrays).score(**arrays) == approx([expected], rel=1e-6)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("react:percentile=50", -lse(1.5 + 3 + 0.5, 1.5 - 1)),  # the median of 0, 0, 1, 1, 2, 2, 3, 3
        ("dice:percentile=80", -lse(4 + 0.5, 0)),  # contributions 3, 0, 2, 0 and 0, 2, 0, 0 are cut at 2
        ("ash:variant=p,percentile=50", -lse(4.5, 3)),
        ("ash:variant=b,percentile=50", -lse(5.5, 5)),
        ("ash:variant=s,percentile=50", -lse(4 * exp(10 / 7) + 0.5, 3 * exp(10 / 7))),
        ("scale:percentile=50", -lse(8 * exp(10 / 7) + 0.5, 2 * exp(10 / 7))),
        ("fdbd", -6.5 / sqrt(7) / 2),  # the mean is 1 less in each feature
        ("nci:alpha=0.1", -3 / 2 - 1),
    ],
)
def test_from_a_head(spec, expected):
    detector = create_detector(spec).fit(features=[[3, 2, 1, 0]] * 2, head=HEAD)
    assert detector.score(features=FEATURES) == approx([expected], rel=1e-6)


def test_ash_shares_the_last_place_among_ties():
    detector = create_detector("ash:variant=p,percentile=50").fit(features=FEATURES, head=HEAD)
    assert detector.score(features=[[4, 2, 2, 0]]) == approx([-lse(4 + 2 + 0.5, 1)])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("mds:shrinkage=0", 9 + 1),
        ("mds:shrinkage=1", (9 + 4) / 2.5),
        ("mds:shrinkage=0.5", 9 / 1.75 + 4 / 3.25),
        ("rmds:shrinkage=0", 10 - (4 / 26 + 1)),
    ],
)
def test_mahalanobis(spec, expected):
    detector = create_detector(spec).fit(features=SQUARES, labels=[0] * 4 + [1] * 4)
    assert detector.score(features=[[3, 2]]) == approx([expected])


def test_mahalanobis_plus_plus_sees_directions_alone():
    """At unit length, class 0 is (0.7 ± 0.1, 0.7 ∓ 0.1) and class 1 its mirror image: Σ = 0.01·I."""
    arrays = {"features": [[3, 4], [40, 30], [-6, 8], [-4, 3]], "labels": [0, 0, 1, 1]}
    assert create_detector("mds++:shrinkage=0").fit(**arrays).score(features=[[7, 0]]) == approx([9 + 49], rel=1e-5)
    background = 1 / 0.5 + 0.49 / 0.01
    assert create_detector("rmds++:shrinkage=0").fit(**arrays).score(features=[[7, 0]]) == approx(
        [58 - background], rel=1e-5
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("knn:k=1", 0),
        ("knn:k=2", sqrt(2)),
        ("knn:k=3,reduce=mean", (sqrt(2) + 2) / 3),
        ("knn:k=3,metric=cosine", 2),
        ("centroid", 1),
    ],
)
def test_from_directions(spec, expected):
    detector = create_detector(spec).fit(features=[[2, 0], [0, 3], [-4, 0]])
    assert detector.score(features=[[5, 0]]) == approx([expected], abs=1e-6)


def test_klm_skips_a_class_that_is_never_predicted():
    detector = create_detector("klm").fit(logits=np.log([[6, 3, 1], [8, 1, 1], [1, 8, 1]]))  # d_0 = 0.7, 0.2, 0.1
    expected = 0.2 * log(0.2 / 0.7) + 0.1 * log(0.1 / 0.2) + 0.7 * log(0.7 / 0.1)
    assert detector.score(logits=np.log([[2, 1, 7]])) == approx([expected])


def test_vim():
    """o = (−1, 0), so h − o = (4, ±1): the residual is the second feature, and α = 4/1."""
    detector = create_detector("vim:d=1").fit(features=[[3, 1], [3, -1]], head=([[1, 0], [-1, 0]], [1, -1]))
    assert detector.score(features=[[1, 3]]) == approx([4 * 3 - lse(2, -2)])


def test_she_stores_correct_images_or_else_all():
    train = {"features": [[1, 0], [3, 0], [0, 50], [0, 4]], "logits": [[1, 0], [1, 0], [0, 1], [1, 0]]}
    detector = create_detector("she").fit(**train, labels=[0, 0, 0, 1])
    assert detector.score(features=[[1, 1], [1, 1]], logits=[[1, 0], [0, 1]]) == approx([-2, -4])


def test_nnguide():
    detector = create_detector("nnguide:k=2").fit(
        features=[[1, 0], [0, 2], [-1, 0]], logits=[[e, -99] for e in (2, 3, 5)]
    )
    assert detector.score(features=[[3, 4]], logits=[[4, -99]]) == approx([-4 * (0.6 * 2 + 0.8 * 3) / 2])


def test_fnrd():
    """Six neurons: two features, and a 2 x 2 map. A value on the bound is inside."""
    maps = np.arange(4.0).reshape(1, 1, 2, 2) + np.reshape([0, 1, 10], (3, 1, 1, 1))
    train = {"features": [[-3, 0], [-1, 2], [5, 5]], "logits": [[1, 0]] * 3, "layers": [maps], "labels": [0, 0, 1]}
    new = {"features": [[-0.5, 2]] * 2, "logits": [[1, 0], [0, 1]], "layers": [[[[[0, 2], [1, 9]]]] * 2]}
    assert create_detector("fnrd").fit(**train).score(**new) == approx([3 / 6, 1])
    assert create_detector("fnrd:grid=1").fit(**train).score(**new) == approx([2 / 3, 1])
    assert create_detector("fnrd:grid=0").fit(**train).score(**new) == approx([1 / 2, 1])


def test_gram():
    """F = ((1, 2), (0, −1)) has the Gram matrix ((5, −2), (−2, 1)), and F² has ((17, 4), (4, 1))."""
    one = torch.tensor([[[[1.0, 2]], [[0, -1]]]])
    detector = Gram(powers=2, holdout=0)
    assert detector.taps[0].reduce(one)[0].tolist() == approx([3, -1, sqrt(21), sqrt(5)])
    # Doubling a map makes each g four times as large, so all four of 4F's are three bounds beyond 2F's.
    detector.fit(layers=[torch.cat([one, 2 * one])], logits=[[1, 0]] * 2)
    new = torch.cat([4 * one, 1.5 * one, one / 2])
    assert detector.score(layers=[new], logits=[[1, 0]] * 3) == approx([4 * 3, 0, 4 * 0.75], rel=1e-5)


def test_gram_divides_by_the_holdouts_deviation():
    """g is 1 and 4. Whichever image is held out, it scores 1."""
    arrays = {"layers": [np.reshape([1, 2], (2, 1, 1, 1))], "logits": [[1, 0]] * 2}
    assert sorted(Gram(powers=1, holdout=0.5).fit(**arrays).score(**arrays)) == approx([0, 1])


def flat_model(weight, std):
    """A model whose features are its input, of one row of grey pixels."""
    head = nn.Linear(weight.shape[1], len(weight), bias=False)
    head.weight.data = weight
    preprocess = Preprocess((1, weight.shape[1]), std=(std,), channels=1)
    network = Network(nn.Sequential(nn.Flatten(), nn.ReLU(), head), preprocess)
    return Context(network.head, network)


def test_odin():
    """The input (1, 0.5) moves by ε/std = 0.2 to (1.2, 0.3)."""
    pixels = torch.tensor([0.5, 0.25]).view(1, 1, 1, 2)
    detector = ODIN(temperature=2, epsilon=0.1).fit(context=flat_model(torch.eye(2), 0.5), pixels=pixels)
    assert detector.score(pixels=pixels) == approx([-1 / (1 + exp(-0.9 / 2))])


def test_adascale():
    """Of 20 values the first has the least gradient, so it alone moves, by 0.5. Q reads the largest value."""
    weight = torch.stack([torch.tensor([0.01] + [0.1] * 19), torch.zeros(20)])
    moved, steady = torch.tensor([[2.0] + [1] * 19, [1, 2] + [1] * 18]).view(2, 1, 1, 1, 20)
    detector = AdaSCALE(low=50, high=90).fit(context=flat_model(weight, 1), pixels=torch.cat([moved, steady]))
    assert detector.shifts_.tolist() == approx([2, 2.5 + 10 * 0.5])
    # F(Q) is 1 and 1/2, so the percentiles are 50 and 70, and 10 and 6 values are summed.
    expected = [-lse(1.92 * exp(21 / 11), 0), -lse(2.01 * exp(21 / 7), 0)]
    assert detector.score(pixels=torch.cat([moved, steady])) == approx(expected, rel=1e-5)


def test_she_with_many_classes():
    detector = create_detector("she").fit(features=np.arange(40)[:, None], logits=np.eye(40))
    assert detector.score(features=[[2], [3]], logits=np.eye(40)[[5, 39]]) == approx([-10, -117])

"""Each method that pytorch-ood 0.4 also has gives its scores, on real features, after the stated conversion."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.peer_detectors import Rows, fit_peer, fit_peer_gram
from whyood.detectors import ODIN, Context, Gram, Store, create_detector

pytestmark = pytest.mark.download

peer = pytest.importorskip("pytorch_ood.detector")


def ours(spec, train, new, head):
    detector = create_detector(spec).fit(features=train.features, logits=train.logits, labels=train.labels, head=head)
    return detector.score(features=new.features, logits=new.logits)


def assert_same(found, expected, tolerance=1e-4):
    """To within a share of the scores' spread, so that a large constant can't hide a difference."""
    expected = expected.double().numpy()
    assert expected.std() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.ptp(expected))


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("msp", {}),
        ("msp:temperature=20", {"t": 20}),
        ("maxlogit", {}),
        ("energy", {}),
        ("energy:temperature=3", {"t": 3}),
        ("klm", {}),
        ("knn", {}),
        ("knn:k=1", {"k": 1}),
        ("nnguide", {}),
        ("nnguide:k=100", {"k": 100}),
        ("she", {}),
        ("nci", {}),
        ("nci:alpha=0", {"alpha": 0}),
        ("dice", {}),
        ("dice:percentile=70", {"p": 0.7}),
        ("react:percentile=100", {"percentile": 1.0}),
        ("ash:variant=p", {"variant": "ash-p"}),
        ("ash:variant=s,percentile=65", {"variant": "ash-s", "percentile": 0.65}),
        ("ash:percentile=97", {"percentile": 0.97}),
        ("scale", {}),
        ("scale:percentile=65", {"percentile": 0.65}),
        ("vim:d=32", {"d": 32}),
    ],
)
def test_same_scores(real, spec, settings):
    expected = fit_peer(spec.partition(":")[0], real.train, real.head, **settings)(real.new)
    assert_same(ours(spec, real.train, real.new, real.head), expected)


def test_react_streams_its_percentile_to_within_a_thousandth(real):
    assert_same(
        ours("react", real.train, real.new, real.head), fit_peer("react", real.train, real.head)(real.new), 1e-3
    )


@pytest.mark.parametrize("temperature", [1, 2])
def test_gradnorm_is_the_peers_backward_pass_times_the_classes(real, temperature):
    expected = fit_peer("gradnorm", real.train, real.head, temperature=temperature)(real.new) * len(real.head.bias)
    assert_same(ours(f"gradnorm:temperature={temperature}", real.train, real.new, real.head), expected)


def test_fdbd_is_the_peers_times_the_other_classes(real):
    expected = fit_peer("fdbd", real.train, real.head)(real.new) * (len(real.head.bias) - 1)
    assert_same(ours("fdbd", real.train, real.new, real.head), expected)


@pytest.mark.parametrize("m", [3, 6])
def test_gen_is_the_peers_times_its_terms(real, m):
    new = Rows(real.new.features, real.new.logits / 4, real.new.labels)
    assert new.logits.softmax(1).min() > 1e-6  # the peer clamps at 1e-7
    expected = fit_peer("gen", real.train, real.head, M=m)(new) * m
    assert_same(ours(f"gen:m={m}", real.train, new, real.head), expected)


@pytest.mark.parametrize(("name", "factor"), [("mds", 2), ("rmds", 1), ("mds++", 2), ("rmds++", 1)])
def test_mahalanobis_is_the_peers_times_the_rows(real, name, factor):
    """On the 64 features that vary most, since the peer's answer means nothing unless the covariance has full rank."""
    columns = real.train.features.std(0).topk(64).indices
    train, new = (Rows(rows.features[:, columns], rows.logits, rows.labels) for rows in (real.train, real.new))
    scaled = nn.functional.normalize if name.endswith("++") else torch.clone
    peer_train, peer_new = (Rows(scaled(rows.features), rows.logits, rows.labels) for rows in (train, new))
    expected = fit_peer(name.rstrip("+"), peer_train, real.head)(peer_new) * factor * len(train)
    assert_same(ours(f"{name}:shrinkage=0", train, new, None), expected)


@pytest.mark.parametrize(("temperature", "epsilon"), [(1000, 0.0014), (1, 0.004)])
def test_odin(real, temperature, epsilon):
    network, pixels = real.network, real.new_pixels[::10]
    context = Context(network.head, network)
    odin, still = (ODIN(temperature, step).fit(context=context, pixels=pixels) for step in (epsilon, 0))
    expected = peer.ODIN(network.module, None, epsilon, temperature, list(network.preprocess.std))
    expected = expected.predict(network.normalise(pixels))
    assert_same(odin.score(pixels=pixels), expected, 5e-3)
    with pytest.raises(AssertionError):
        assert_same(still.score(pixels=pixels), expected, 5e-3)


def test_gram(real):
    """Without a holdout, which each side would draw differently."""
    network, model = real.network, real.network.module
    pixels, labels, new = real.train_pixels[:80], real.train.labels[:80], real.new_pixels[::5]
    stages = [nn.Sequential(model.conv1, model.bn1, model.act1, model.maxpool, model.layer1), model.layer2]
    top = nn.Sequential(model.layer3, model.layer4, model.global_pool, model.fc)
    expected = fit_peer_gram(stages, top, network.normalise(pixels), labels, len(real.head.bias), holdout=0)

    gram = Gram(layers=("layer1", "layer2"), holdout=0)
    train = network.run(pixels, taps=gram.taps)
    gram.fit(Store(train).with_columns(labels=labels), head=real.head)
    found, expected = gram.score(network.run(new, taps=gram.taps)), expected.predict(network.normalise(new))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)

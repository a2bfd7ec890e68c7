"""The baselines inside a `Monitor`, on pretrained models."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from tests.detectors.names import BASELINES
from tests.support import data
from whyood import Monitor
from whyood.ensemble.detector_set import parse_detectors
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import open_pipeline
from whyood.errors import WhyoodError
from whyood.images import open_source
from whyood.models.network import Network
from whyood.models.options import ModelOptions

MODEL = {"model": "timm/resnet18.a1_in1k", "preprocess": "size=48", "cache": False}


@pytest.fixture(scope="module")
def digits():
    """120 images of three digits, each in its colour and anywhere; their labels; then 8 more, and 8 of noise."""
    bunch, random = load_digits(n_class=3), np.random.default_rng(0)
    images = np.zeros((128, 16, 16, 3), np.uint8)
    for image, digit, label in zip(images, bunch.images, bunch.target, strict=False):
        top, left = random.integers(9, size=2)
        image[top : top + 8, left : left + 8, label] = 15 * digit
    noise = random.integers(256, size=(8, 16, 16, 3), dtype=np.uint8)
    return list(images[:120]), bunch.target[:120].tolist(), [*images[120:], *noise]


def columns(monitor, images):
    return monitor.score(images).to_pandas().filter(like="score")


@pytest.mark.download
def test_every_baseline_from_one_pass_and_after_loading(digits, tmp_path, monkeypatch):
    train, labels, new = digits
    seen, run = [], Network.run
    monkeypatch.setattr(
        Network, "run", lambda self, pixels, *rest: seen.append(len(pixels)) or run(self, pixels, *rest)
    )
    monitor = Monitor(detectors=BASELINES, false_alarm=0.1, **MODEL).fit(train, labels=labels)
    assert sum(seen) == len(train)
    seen.clear()
    scores = columns(monitor, new)
    assert sum(seen) == len(new)

    assert list(scores) == ["score", *(f"score_{name}" for name in BASELINES)]
    found = {name: roc_auc_score(np.arange(16) >= 8, column) for name, column in scores.items()}
    assert np.isfinite(scores).all(axis=None) and (scores.std() > 0).all()
    assert found["score"] == np.median(list(found.values())) == 1, found
    monitor.save(tmp_path / "all.whyood")
    assert columns(Monitor.load(tmp_path / "all.whyood", cache=False), new).equals(scores)


@pytest.mark.download
def test_a_users_own_class(digits, own_module, tmp_path, monkeypatch):
    train, _, new = digits
    monkeypatch.syspath_prepend(own_module.parent)
    monitor = Monitor(detectors=["length:Length:order=1", "knn:k=1"], false_alarm=0.1, **MODEL).fit(train)
    monitor.save(tmp_path / "own.whyood")
    with pytest.raises(WhyoodError, match="your own detector Length"):
        Monitor.load(tmp_path / "own.whyood")
    scores = columns(Monitor.load(tmp_path / "own.whyood", detectors="length:Length", cache=False), new)
    assert scores["score_length"].std() > 0
    assert scores.equals(columns(monitor, new))


def test_a_transformer_suits_all_but_those_that_need_unsigned_features(digits):
    train, labels, new = digits
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model("test_vit", img_size=32, num_classes=0)
    options = ModelOptions(model, preprocess="size=32", cache=False)
    every = parse_detectors("all", None, options)
    pipeline = open_pipeline(replace(every, scoring={name: every.scoring[name] for name in BASELINES}), options)
    ensemble = Ensemble.fit(pipeline, pipeline.read_for_fitting(open_source(train, labels=labels)))
    assert ensemble.detectors.left_out.keys() & set(BASELINES) == {"ash", "scale"}
    assert "needs features that are never negative" in ensemble.detectors.left_out["ash"]
    assert np.isfinite(ensemble.score_columns(pipeline.read_for_scoring(new).store)).all()


@pytest.mark.download
def test_mahalanobis_with_far_fewer_images_than_features(data_root):
    """50 images against ResNet-50's 2,048 features."""
    pipeline = open_pipeline("mds", ModelOptions("timm/resnet50.a1_in1k", precision="float32"))
    ensemble = Ensemble.fit(pipeline, pipeline.read_for_fitting(data.images("imagenette/train.parquet", per_class=5)))
    tests = [
        pipeline.read_for_scoring(data.images(f"{name}/test.parquet", most=20)) for name in ("imagenette", "textures")
    ]
    scores = np.concatenate([ensemble.score(test.store)["mds"] for test in tests])
    assert roc_auc_score(np.arange(40) >= 20, scores) >= 0.95

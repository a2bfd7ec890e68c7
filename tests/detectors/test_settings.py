"""Naming detectors and their settings."""

import re
from functools import cache

import numpy as np
import pytest

import whyood.detectors
from whyood.detectors import DETECTORS, FNRD, KNN, create_detector
from whyood.detectors.contract.fixture import make_fixture
from whyood.detectors.registry import restore_detector
from whyood.errors import UsageError, WhyoodError

OTHER_VALUES = {
    "msp": "temperature=2",
    "energy": "temperature=2",
    "odin": "temperature=10 epsilon=0.01",
    "gram": "powers=2 layers=0 holdout=0.3",
    "gradnorm": "temperature=2",
    "react": "percentile=70",
    "vim": "d=3",
    "knn": "k=5 reduce=mean metric=cosine bank=60",
    "dice": "percentile=50",
    "fnrd": "grid=1 layers=0",
    "gen": "gamma=0.5 m=2",
    "ash": "percentile=60 variant=s",
    "scale": "percentile=60",
    "adascale": "low=50 high=95 epsilon=0.1 samples=3",
    "nnguide": "k=3 bank=20",
    "nci": "alpha=0.1",
} | dict.fromkeys(["mds", "rmds", "mds++", "rmds++"], "shrinkage=0.5")


@cache
def scores(spec):
    detector = create_detector(spec)
    world = make_fixture(detector)
    detector.fit(world.train, world.context)
    return np.concatenate([detector.score(world.normal), detector.score(world.unusual)])


@pytest.mark.parametrize("name", OTHER_VALUES)
def test_every_setting_has_an_effect(name):
    settings = OTHER_VALUES[name].split()
    assert [setting.partition("=")[0] for setting in settings] == list(create_detector(name).settings())
    for setting in settings:
        assert not np.allclose(scores(f"{name}:{setting}"), scores(name), rtol=1e-4, atol=0), setting
        assert create_detector(f"{name}:{setting}").spec == f"{name}:{setting}"


@pytest.mark.parametrize("name", DETECTORS)
def test_each_is_importable_by_its_class_name(name):
    kind = type(create_detector(name))
    assert kind.name == name
    assert getattr(whyood.detectors, kind.__name__) is kind


def test_settings_as_people_type_them():
    assert create_detector(" KNN : K = 10, metric=Cosine, bank=1_000,") == KNN(k=10, metric="cosine", bank=1000)
    assert create_detector("fnrd:grid=None,layers=layer1/-1") == FNRD(grid=None, layers=("layer1", -1))
    assert KNN(k=np.int64(5)).spec == "knn:k=5"


def test_a_list_will_do_for_a_tuple():
    assert FNRD(layers=["layer1", 2]) == FNRD(layers=("layer1", 2))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("kNNN", "did you mean knn?"),
        ("knnn:k=3", "did you mean knn?"),
        ("mahalanobis", "did you mean mds?"),
        ("knn:n=3", "knn has no setting 'n'; it has k, reduce"),
        ("knn:10", "write settings as key=value"),
        ("knn:k=2.5", "k must be a whole number, not '2.5'"),
        ("knn:k=0", "k must be from 1"),
        ("knn:metric=l1", "metric must be euclidean or cosine"),
        ("energy:temperature=nan", "temperature must be a number"),
        ("react:percentile=0.9", "percentile must be from 1 to 100"),
        ("ash:percentile=0.65", "percentile must be"),
        ("pathlib:Path", "not a subclass of whyood.detectors.Detector"),
    ],
)
def test_a_wrong_name_or_setting_is_named(spec, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        create_detector(spec)


def test_a_users_class_is_never_imported_by_a_saved_name(own_module):
    detector = create_detector(f"{own_module}:Length:order=1").fit(features=[[1, 1], [1, 3]])
    assert detector.score(features=[[5, -5]]) == [7]
    with pytest.raises(WhyoodError, match="pass it again"):
        restore_detector(detector.state())
    assert restore_detector(detector.state(), (type(detector),)).score(features=[[5, -5]]) == [7]

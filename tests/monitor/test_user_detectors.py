"""A user's own detector keeps its settings and attributes in a monitor, and its errors stay its own."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from tests import toys
from whyood import Monitor, UsageError, WhyoodError
from whyood.detectors import KNN, Detector, create_detector

FEATURES = torch.arange(12.0).view(3, 4)


class Plain(Detector):
    def __init__(self, k=3, *, flip=False):
        self.k, self.flip = k, flip

    def _score(self, signals):
        return signals.features[:, self.k]


class PassesOn(KNN):
    def __init__(self, power: float = 1.0, **settings):
        super().__init__(**settings)
        self.power = power


class Renames(Detector):
    def __init__(self, k=3):
        self.neighbours = k


class Doubles(Detector):
    def __init__(self, k=3):
        self.k = 2 * k


@dataclass
class Derives(Detector):
    scale: float = 2.0

    def __post_init__(self):
        super().__post_init__()
        self.square, self.fits = self.scale**2, []

    def _fit(self, data):
        self.fits.append(len(data))

    def _score(self, signals):
        return self.square * signals.features[:, 0]


@dataclass
class Faulty(Detector):
    """It scores the first feature, until `fault` is set."""

    fault = None

    def _score(self, signals):
        return self.fault(signals) if self.fault else signals.features.sum(1)


def fit(detector, images):
    return Monitor(toys.classifier(), detector, preprocess=toys.PREPROCESS).fit(images, unseen=True)


def test_a_plain_constructor_keeps_its_settings_through_fit_save_and_load(normal_folder, tmp_path):
    images = toys.pictures(4, 700)[0]
    with torch.no_grad():
        expected = toys.classifier().features(toys.inputs(images))[:, 9].numpy()
    monitor = fit(Plain(k=9), normal_folder)
    monitor.save(tmp_path / "plain.whyood")
    for scorer in (monitor, Monitor.load(tmp_path / "plain.whyood", toys.Net(), Plain())):
        np.testing.assert_allclose(scorer.score(images).scores, expected, atol=1e-4)


def test_settings_are_read_from_text_and_from_parents():
    assert create_detector(f"{__name__}:Plain:k=9,flip=true").settings() == {"k": 9, "flip": True}
    copy = create_detector(PassesOn(power=2, k=7))
    assert (copy.power, copy.k, copy.spec) == (2, 7, "passeson:power=2,k=7")


@pytest.mark.parametrize(("kind", "message"), [(Renames, "as self.k"), (Doubles, "changes its setting k")])
def test_a_setting_that_a_copy_would_lose_is_refused(kind, message):
    with pytest.raises(UsageError, match=message):
        create_detector(kind(k=9))


def test_attributes_from_the_constructor_survive_and_start_afresh_at_each_fit():
    detector = Derives(scale=3).fit(features=FEATURES).fit(features=FEATURES[:2])
    assert detector.score(features=FEATURES).tolist() == [0, 36, 72]
    assert detector.fits == [2]


@pytest.mark.parametrize("error", [KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError])
def test_a_bug_is_not_blamed_on_the_monitors_file(normal_folder, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error("my bug")

    fit(Faulty(), normal_folder).save(file := tmp_path / "faulty.whyood")
    loaded, image = Monitor.load(file, toys.Net(), Faulty()), toys.picture(1)
    monkeypatch.setattr(Faulty, "fault", fail)
    monkeypatch.setattr(Faulty, "load_state", fail)
    for call in (
        lambda: loaded.score(image),
        lambda: loaded.explain(image),
        lambda: loaded.recalibrate(toys.pictures(30, 900)[0]),
        lambda: Monitor.load(file, toys.Net(), Faulty()),
    ):
        with pytest.raises(error, match="my bug"):
            call()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_not_finite_never_sets_the_threshold(normal_folder, monkeypatch, value):
    monitor = fit(Faulty(), normal_folder)
    before = monitor.threshold_
    monkeypatch.setattr(Faulty, "fault", lambda _, s: s.features.sum(1).index_fill(0, torch.tensor([0]), value))
    for call in (lambda: fit(Faulty(), normal_folder), lambda: monitor.recalibrate(toys.pictures(30, 900)[0])):
        with pytest.raises(WhyoodError, match="finite"):
            call()
    assert monitor.threshold_ == before

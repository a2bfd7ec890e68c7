import numpy as np
import pytest
import torch

from tests import toys
from tests.detectors.auto.examples import features, maps, noise, signals
from whyood.detectors import KNN, Signals, Store
from whyood.detectors.auto import Auto
from whyood.detectors.auto.foreign import Foreign
from whyood.detectors.patch import Patch
from whyood.detectors.patch.prototypes import Prototypes
from whyood.detectors.patch.tap import THINGS, pack_patches
from whyood.detectors.statistics import Moments


def test_knn_gives_the_scores_of_a_fit_without_the_group():
    rows, groups = noise(40, 6), torch.arange(40) // 4
    store = Store(Signals(rows, groups=groups))
    found = KNN(k=3).fit(store).score_left_out(store)
    expected = KNN(k=3).fit(features=rows[groups != 2]).score(features=rows[groups == 2])
    assert found[groups == 2].tolist() == pytest.approx(expected, abs=1e-4)


def test_prototypes_without_a_part_are_those_of_the_other_patches():
    members, parts = torch.arange(192) % 3, torch.arange(192) // 48
    patches = torch.eye(8)[members] + 0.05 * noise(192, 8)
    found = Prototypes(patches, parts, 3).fit(without=1)
    clusters, covariance = Moments().update(patches[parts != 1], members[parts != 1]).compute()
    expected = type(found).of(clusters, covariance, 0.1)
    assert found.nearest(found.whiten(patches)) == pytest.approx(expected.nearest(expected.whiten(patches)), rel=1e-3)


def test_a_mark_on_one_normal_image_does_not_vouch_for_itself():
    inner = maps(30)
    inner[7, 1, :6, :6] += 3
    store = Store(signals(features([0] * 30), inner, groups=torch.arange(30)))
    patch = Patch(detail=1).fit(store)
    left_out = patch.score_left_out(store)
    assert left_out.argmax() == 7 and left_out[7] > 3 * patch.score(store)[7]


def test_the_defaults_left_out_scores_are_like_those_of_new_images():
    labels = torch.arange(90) % 3
    store = Store(signals(features(labels), labels=labels, groups=torch.arange(90)))
    auto = Auto().fit(store)
    new = auto.score(signals(features(labels, seed=1), maps(90, seed=1)))
    assert (new[:, None] > auto.score_left_out(store).numpy()).mean() == pytest.approx(0.5, abs=0.1)
    assert (new[:, None] > auto.score(store)).mean() > 0.8


class Doubled(KNN):
    def _score(self, signals):
        return 2 * super()._score(signals)


def test_a_subclass_is_fitted_again_and_not_trusted_with_its_parents_formula():
    normal, new = toys.pictures(150)[0], toys.pictures(150, 900)[0]
    assert toys.monitor(Doubled(k=1)).fit(normal, unseen=True).score(new).rejected.mean() < 0.12


def test_a_probe_is_fitted_again_without_each_image():
    """With more features than images, a probe is sure of its own even where the labels are random."""
    from whyood import Monitor

    rates = []
    for seed in range(4):
        rows, labels = noise(400, 200, seed=seed), np.arange(100) % 4
        monitor = Monitor(detectors="msp", false_alarm=0.2).fit(features=rows[:100], labels=labels)
        rates.append(monitor.score(features=rows[100:]).rejected.mean())
    assert np.mean(rates) == pytest.approx(0.2, abs=0.08)


def test_a_slow_detector_keeps_images_apart(normal_folder):
    facts = [toys.monitor(name).fit(normal_folder, unseen=True).facts_["Calibration"] for name in ("mds", "gram")]
    assert facts == ["150 images, each scored as by a fit without it", "39 images that nothing was fitted on"]


def test_a_patch_banks_left_out_scores_are_like_those_of_new_images_with_few_patches_for_their_width():
    def draw(count, seed):
        return Signals(taps={THINGS.key: [pack_patches(noise(count, 96, 4, 4, seed=seed))]})

    foreign = Foreign().fit(draw(30, 0))
    assert (foreign.score(draw(200, 1))[:, None] > foreign.normal_).mean() == pytest.approx(0.5, abs=0.15)

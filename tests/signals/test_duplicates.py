import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

from tests import toys
from whyood import Monitor
from whyood.signals.duplicates import group_duplicates
from whyood.signals.signals import Signals
from whyood.signals.store import Store


def groups(features, grey16, **columns):
    grey16 = torch.as_tensor(grey16).clamp(0, 255).to(torch.uint8)
    columns.setdefault("digests", torch.randperm(len(grey16), generator=torch.Generator().manual_seed(0)))
    signals = Signals(torch.as_tensor(features).float(), grey16=grey16, **columns)
    return group_duplicates(Store(signals)).numpy()


def bursts(scenes, frames, noise):
    random = np.random.default_rng(0)
    values = random.normal(size=(scenes, 1, 320)) + noise * random.normal(size=(scenes, frames, 320))
    return values.reshape(-1, 320)[:, :64], 128 + 30 * values.reshape(-1, 320)[:, 64:]


@pytest.mark.parametrize(("scenes", "frames", "noise"), [(30, 10, 0.5), (100, 2, 0.3), (100, 1, 0)])
def test_bursts_are_found_exactly(scenes, frames, noise):
    found = groups(*bursts(scenes, frames, noise)).reshape(scenes, frames)
    assert (found == found[:, :1]).all()
    assert len(np.unique(found)) == scenes


def test_a_large_set_is_searched_in_blocks():
    found = groups(*bursts(600, 10, 0.2)).reshape(600, 10)
    assert (found == found[:, :1]).all(1).mean() > 0.97
    assert len(np.unique(found[:, 0])) == 600


def test_a_long_smooth_video_is_one_group():
    random = np.random.default_rng(0)
    walks = random.normal(size=(4, 1, 320)) + 0.05 * random.normal(size=(4, 200, 320)).cumsum(1)
    found = groups(walks.reshape(-1, 320)[:, :64], 128 + 30 * walks.reshape(-1, 320)[:, 64:])
    assert found.reshape(4, 200).tolist() == [[video] * 200 for video in range(4)]


def test_handwritten_digits_of_one_class_are_not_chained_together():
    digits = load_digits(n_class=3).images[:120]
    grey16 = np.kron(digits * 15, np.ones((2, 2))).reshape(-1, 256)
    found = groups(digits.reshape(-1, 64), grey16)
    assert len(np.unique(found)) > 100


def test_features_that_collapse_each_class_join_nothing():
    features, grey16 = bursts(3, 30, 0.001)[0], bursts(3, 30, 0.8)[1]
    assert len(np.unique(groups(features, grey16))) == 90


def test_equal_digests_and_given_groups_are_joined():
    digests, given = torch.tensor([7, 7, *range(10, 28)]), torch.tensor([0, 1, 1, *range(2, 19)])
    assert groups(*bursts(20, 1, 0), digests=digests, groups=given)[:4].tolist() == [0, 0, 0, 1]


def frames(image, count, random):
    return [(np.array(image) + random.normal(0, 3, (40, 40, 3))).clip(0, 255).astype(np.uint8) for _ in range(count)]


def test_false_alarms_hold_on_bursts():
    """Split by frame, 1-NN would flag every image of a new scene."""
    random = np.random.default_rng(0)
    new, rates = [frames(image, 1, random)[0] for image in toys.pictures(200, 900)[0]], []
    for draw in range(8):
        normal = [frame for image in toys.pictures(90, 2000 + 100 * draw)[0] for frame in frames(image, 4, random)]
        monitor = Monitor(toys.classifier(), "knn:k=1", preprocess=toys.PREPROCESS)
        monitor.fit([normal[row] for row in random.permutation(360)], unseen=True)
        rates.append(monitor.score(new).rejected.mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.03)


def test_a_folder_a_video_is_a_group_and_not_a_class(tmp_path):
    for number, image in enumerate(toys.pictures(120)[0]):
        (tmp_path / f"{number % 40}").mkdir(exist_ok=True)
        image.resize((32, 32), Image.Resampling.BILINEAR).save(tmp_path / f"{number % 40}" / f"{number}.png")
    monitor = Monitor(toys.classifier(), preprocess=toys.PREPROCESS).fit(tmp_path, groups="folder", unseen=True)
    assert monitor.facts_["Calibration"].endswith("they count as 40 independent ones")
    assert monitor.classes_ == ("0", "1", "2")
    assert len(monitor.score(tmp_path, groups="folder").rates("group")) == 40

"""Related images are found from made-up signals, whose true groups are known."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests import toys
from whyood import Monitor, UsageError
from whyood.ensemble.detector_set import parse_detectors
from whyood.ensemble.pipeline import Pipeline
from whyood.extraction.image_set import ImageSet
from whyood.extraction.input_rules import InputRules
from whyood.images import Sample, Source
from whyood.models.opening import open_models
from whyood.models.options import ModelOptions
from whyood.monitor.grouping import group_images
from whyood.signals.signals import Signals
from whyood.signals.store import Store


def find(features, paths=None, grey=None, asked=None, labelled=False, model=None):
    """The grouped set. By default the grey copies are unrelated, as those of crops are."""
    random, count = np.random.default_rng(1), len(features)
    paths = paths or [f"all/{row}.png" for row in range(count)]
    grey = random.normal(size=(count, 256)) if grey is None else grey
    names, labels = np.unique([path.split("/")[0] for path in paths], return_inverse=True)
    signals = Signals(
        torch.tensor(features).float(),
        grey16=torch.tensor(128 + 30 * grey.reshape(count, 256)).clamp(0, 255).byte(),
        digests=torch.from_numpy(random.permutation(count)),
        labels=torch.from_numpy(labels) if labelled else None,
    )
    inputs = pa.table({"path": paths, "error": pa.nulls(count, pa.string())})
    images = ImageSet("the set", Store(signals), inputs, tuple(names) if labelled else ())
    options = ModelOptions(model=model, preprocess=toys.PREPROCESS)
    models = open_models(options, with_backbone=model is not None, with_finder=False)
    return group_images(images, asked, 0.05, Pipeline.of(models, parse_detectors(None, None, options), InputRules()))


def videos(count, frames, step=0.2):
    random = np.random.default_rng(0)
    walks = random.normal(size=(count, 1, 64)) + step * random.normal(size=(count, frames, 64)).cumsum(1)
    return walks.reshape(-1, 64)


def clusters(count, size, spread):
    random = np.random.default_rng(0)
    return (random.normal(size=(count, 1, 64)) + spread * random.normal(size=(count, size, 64))).reshape(-1, 64)


def in_folders(count, size):
    return [f"{row // size}/{row % size}.png" for row in range(count * size)]


def assert_groups_of(size, images):
    groups = images.store.gather("groups").view(-1, size)
    assert (groups == groups[:, :1]).all() and len(groups.unique()) == len(groups)


def test_folders_that_are_videos_are_groups_and_not_classes():
    found = find(videos(25, 30), in_folders(25, 30), labelled=True)
    assert_groups_of(30, found)
    assert found.labels == ()


def test_videos_in_one_folder_are_found_in_the_order_of_their_names():
    order = np.random.default_rng(0).permutation(750)
    found = find(videos(25, 30)[order], [f"frame{row}.png" for row in order])
    assert_groups_of(30, found.with_store(found.store.subset(order.argsort().tolist())))


def test_bursts_within_class_folders_leave_the_classes():
    found = find(videos(60, 5), in_folders(3, 100), labelled=True)
    assert_groups_of(5, found)
    assert len(found.labels) == 3


def test_copies_are_found_by_the_start_of_their_names():
    paths = [f"IMG_{row // 16}_jpg.rf.{row * 7919 % 1009:x}.jpg" for row in range(320)]
    assert_groups_of(16, find(clusters(20, 16, 0.35), paths))


def test_crops_are_found_by_their_features_whatever_their_names():
    assert_groups_of(3, find(clusters(50, 3, 0.25), [f"{row * 7919 % 1009}.png" for row in range(150)]))


def test_flipped_and_turned_copies_are_found_by_their_grey_copies():
    squares = np.random.default_rng(0).normal(size=(8, 16, 16))
    copies = np.stack([squares, squares[:, ::-1], np.rot90(squares, axes=(1, 2))], 1).reshape(24, 256)
    grey = np.concatenate([copies, np.random.default_rng(2).normal(size=(36, 256))])
    features = np.concatenate([clusters(8, 3, 1.0), np.random.default_rng(3).normal(size=(36, 64))])
    groups = find(features, [f"{row * 7919 % 1009}.png" for row in range(60)], grey).store.gather("groups")
    assert (groups[:24].view(8, 3) == groups[:24:3, None]).all() and len(groups.unique()) == 44


@pytest.mark.parametrize(("classes", "size", "spread"), [(4, 100, 0.2), (30, 30, 0.3), (100, 3, 1.0)])
def test_classes_of_independent_images_are_no_groups(classes, size, spread):
    found = find(clusters(classes, size, spread), in_folders(classes, size), labelled=True)
    assert_groups_of(1, found)
    assert len(found.labels) == classes


def test_small_tight_folders_are_groups_unless_they_are_the_models_classes():
    features, paths = clusters(30, 5, 0.3), in_folders(30, 5)
    assert_groups_of(5, find(features, paths, labelled=True))
    assert_groups_of(1, find(features, paths, labelled=True, model=toys.Net(30)))


@pytest.mark.parametrize(("kinds", "size"), [(1, 60), (3, 7)])
def test_the_images_of_one_scene_are_not_copies_of_each_other(kinds, size):
    random = np.random.default_rng(0)
    scenes = random.normal(size=256) + 0.3 * random.normal(size=(kinds, 1, 256))
    grey = scenes + 0.01 * random.normal(size=(kinds, size, 256))
    paths = [f"{row * 7919 % 1009}.png" for row in range(kinds * size)]
    assert_groups_of(1, find(clusters(kinds, size, 0.02), paths, grey))


def test_one_long_recording_is_cut_into_stretches():
    found = find(videos(1, 200, 0.05))
    assert_groups_of(40, found)
    assert found.in_stretches


def test_a_few_recordings_of_different_scenes_make_it_ask():
    features, paths = videos(4, 50, 0.05), in_folders(4, 50)
    with pytest.raises(UsageError, match=r"show only 4 different scenes.*give --groups stretches.*at least 19 scenes"):
        find(features, paths)
    groups = find(features, paths, asked="stretches").store.gather("groups").view(4, 5, 10)
    assert (groups == groups[:1, :, :1]).all() and len(groups.unique()) == 5
    assert_groups_of(1, find(features, paths, asked="none"))


def test_a_still_camera_is_fitted_and_keeps_its_rate():
    random, scene = np.random.default_rng(0), np.array(toys.picture(0))
    frames = (scene + random.normal(0, 2, (500, 40, 40, 3))).clip(0, 255).astype(np.uint8)
    monitor = toys.monitor().fit(frames[:200], unseen=True)
    assert 0.01 < monitor.score(frames[200:]).rejected.mean() < 0.1
    assert monitor.score(toys.picture(1)).rejected.all()
    assert toys.monitor().fit(frames[:200], calibration=frames[200:]).facts_["Calibration"].startswith("300 images")


def test_a_folder_for_each_image_gives_no_classes():
    samples = [Sample(f"{row}/photo.png", image, str(row)) for row, image in enumerate(toys.pictures(60)[0])]
    monitor = Monitor(toys.classifier().body, "knn:k=3", preprocess=toys.PREPROCESS)
    assert monitor.fit(Source.of("uploads", samples), unseen=True).classes_ == ()

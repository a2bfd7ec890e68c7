"""The model gets the whole frame unless it guards its own classes, and tensors are normalised as it expects."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests import toys
from whyood import Monitor, UsageError
from whyood.report.layout import lay_out

RESNET = "timm/resnet18.a1_in1k"
TALL = [toys.picture(number, "green", 120).resize((48, 120)) for number in range(41)]


@pytest.mark.download
@pytest.mark.parametrize("labels", ["none", ["a", "b"] * 20])
def test_a_published_classifier_that_is_no_guard_sees_the_whole_frame(labels):
    monitor = Monitor(RESNET).fit(TALL[:40], labels=labels)
    painted = TALL[40].copy()
    painted.paste("red", (0, 0, 48, 30))
    assert monitor.facts_["Detectors"] == "auto" and "Cropped" not in monitor.facts_
    assert monitor.score([TALL[40], painted]).rejected.tolist() == [False, True]


@pytest.mark.download
@pytest.mark.parametrize("options", [{"detectors": "energy"}, {"preprocess": "imagenet"}])
def test_a_published_classifier_is_cropped_as_a_guard_or_when_asked(options):
    assert "Cropped" in Monitor(RESNET, **options).fit(TALL[:40], unseen=True).facts_


def test_a_crop_is_measured_at_fit_and_shaded_in_pictures():
    monitor = Monitor(toys.classifier(), preprocess=f"{toys.PREPROCESS},resize=32").fit(TALL[:40], unseen=True)
    assert "the middle 40% of a normal image" in monitor.facts_["Cropped"]
    shown = np.asarray(lay_out(monitor.explain(Image.new("RGB", (48, 120), "white"))).subject.image)
    assert np.flatnonzero(shown[:, 24, 0] > 250)[[0, -1]].tolist() == [36, 83]


def test_a_tensor_with_another_normalisation_gets_an_error(toy_monitor):
    images = toys.pictures(3, 700)[0]
    right = toys.inputs(images)
    plain = right * 0.25 + 0.5
    for wrong, cause in (
        (plain, "not normalised"),
        (plain * 255, "no image is"),
        ((plain - 0.5) / 0.05, "no image is"),
    ):
        assert [cause in error for _, error in toy_monitor.score(wrong, preprocessed=True).failed] == [True] * 3
    noise = 0.3 * torch.randn(right.shape, generator=torch.Generator().manual_seed(0))
    for fine in (right, right.bfloat16(), right + noise, torch.zeros_like(right)):
        assert not toy_monitor.score(fine, preprocessed=True).failed


def test_tensors_need_no_preprocess_and_then_no_other_input_is_taken(tmp_path):
    normal, new = toys.inputs(toys.pictures(60)[0]), toys.inputs(toys.pictures(4, 700, ["red", "odd"])[0])
    Monitor(toys.classifier(), "energy").fit(normal, preprocessed=True, unseen=True).save(tmp_path / "monitor")
    monitor = Monitor.load(tmp_path / "monitor", toys.Net())
    with torch.no_grad():
        expected = -toys.classifier()(new).logsumexp(1)
    np.testing.assert_allclose(monitor.score(new, preprocessed=True).scores, expected, rtol=1e-3)
    with pytest.raises(UsageError, match="takes only such tensors"):
        monitor.score(toys.picture(1))
    with pytest.raises(UsageError, match="say how this model's inputs are made"):
        Monitor(toys.classifier()).fit(toys.pictures(60)[0], unseen=True)

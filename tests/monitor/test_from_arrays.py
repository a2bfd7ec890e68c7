"""A monitor that is fitted on a model's outputs, and never sees the model or an image."""

import pytest
import torch

from tests import toys
from whyood import Monitor, WhyoodError


def run_model(images):
    model = toys.classifier()
    with torch.no_grad():
        return {"features": model.features(toys.inputs(images)), "logits": model(toys.inputs(images))}


NORMAL, LABELS = toys.pictures(150)
OUTPUTS = run_model(NORMAL)


def test_it_gives_the_verdicts_of_a_fit_on_the_images(toy_monitor, tmp_path):
    images, labels = toys.pictures(40, 1000, (*toys.CLASSES, "odd"))
    Monitor().fit(**OUTPUTS, labels=LABELS, unseen=True).save(tmp_path / "guard")
    guard, expected = Monitor.load(tmp_path / "guard"), toy_monitor.score(images)
    results = guard.score(**run_model(images), labels=labels)
    assert results.scores == pytest.approx(expected.scores, rel=0.01, abs=0.01)
    assert results.flagged == expected.flagged
    assert (guard.classes_, results.summary.accuracy.of_all) == (toys.CLASSES, 0.75)
    assert guard.score(**OUTPUTS).summary.known == 150
    with pytest.raises(WhyoodError, match="takes features=, and no images"):
        guard.score(images)


def test_features_alone_will_do_and_a_row_that_is_not_finite_is_left_out():
    features = OUTPUTS["features"].numpy().copy()
    features[3, 0] = float("nan")
    monitor = Monitor().fit(features=features, groups=[row // 2 for row in range(150)])
    assert [path for path, _ in monitor.failed_] == ["[3]"]
    assert "75 independent" in monitor.facts_["Calibration"]
    assert monitor.score(features=run_model([toys.picture(0, "odd")])["features"]).rejected.all()


@pytest.mark.parametrize(
    ("monitor", "given", "message"),
    [
        (Monitor(), {**OUTPUTS, "unseen": False}, "unseen=True"),
        (Monitor(), {**OUTPUTS, "logits": OUTPUTS["logits"].softmax(1)}, "before any softmax"),
        (Monitor(), {"logits": OUTPUTS["logits"]}, "give features= too"),
        (Monitor(), {**OUTPUTS, "images": NORMAL}, "either images, or features="),
        (Monitor(), {**OUTPUTS, "ood": NORMAL}, "need a fit on images"),
        (Monitor(detectors="fdbd"), OUTPUTS, "fdbd needs the model itself"),
        (toys.monitor(), OUTPUTS, "leave the model out"),
    ],
)
def test_misuse_is_named(monitor, given, message):
    with pytest.raises(WhyoodError, match=message):
        monitor.fit(**{"unseen": True, **given})

"""One head owns the classes."""

import pytest
import torch

from tests import toys
from whyood import Monitor, WhyoodError
from whyood.ensemble.class_space import may_have_seen
from whyood.ensemble.pipeline import open_pipeline
from whyood.models.options import ModelOptions

IMAGES, LABELS = toys.pictures(60)


def fitted(labels, model=None, **options):
    monitor = Monitor(model or toys.classifier(), "energy", preprocess=toys.PREPROCESS, **options)
    return monitor.fit(IMAGES, labels=labels, unseen=True)


def renamed(*names):
    return [names[toys.CLASSES.index(label)] for label in LABELS]


@pytest.mark.parametrize(
    ("labels", "options", "predicted", "head"),
    [
        (LABELS, {}, LABELS, "own"),
        (None, {}, renamed("0", "1", "2"), "own"),
        (renamed(0, 1, 2), {}, renamed("0", "1", "2"), "own"),
        (
            renamed("Sky", "grass", "blood"),
            {"classes": ["sky", "Grass", "blood"]},
            renamed("sky", "Grass", "blood"),
            "own",
        ),
        (None, {"classes": toys.CLASSES}, LABELS, "own"),
        (renamed("cold", "cold", "warm"), {"probe": True}, renamed("cold", "cold", "warm"), "probe"),
    ],
)
def test_the_head_and_its_names(labels, options, predicted, head):
    monitor = fitted(labels, **options)
    assert [row["predicted_class"] for row in monitor.score(IMAGES)] == predicted
    assert head in monitor.facts_["Classes"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (renamed("a", "a", "b"), {}, r"it has 3 outputs, and the images have 2 classes \(a, b\)"),
        (renamed("sky", "grass", "blood"), {}, "images labelled (sky|blood) get output (0|2), not"),
        (LABELS, {"classes": ["red", "green", "blue"]}, "images labelled (blue|red) get (red|blue), not"),
        (LABELS, {"classes": ["blue", "green", "pink"]}, "it has no class red, only blue, green, pink"),
        (LABELS, {"classes": ["blue", "green"]}, "2 names .* but the model has 3 outputs"),
        (None, {"probe": True}, "needs images of two or more classes"),
    ],
)
def test_labels_that_dont_fit_the_head_are_named(labels, options, message):
    with pytest.raises(WhyoodError, match=message):
        fitted(labels, **options)


@pytest.mark.parametrize("names", [("8", "9", "10"), ("10", "8", "9"), ("size2", "size10", "size11"), ("a", "B", "c")])
def test_labels_may_be_in_timms_or_torchvisions_order(names):
    assert [row["predicted_class"] for row in fitted(renamed(*names)).score(IMAGES)] == renamed(*names)


def test_a_single_sigmoid_logit_becomes_two_classes():
    model = toys.classifier()
    weight, bias = model.head.weight.detach(), model.head.bias.detach()
    model.head = torch.nn.Linear(24, 1)
    model.head.load_state_dict({"weight": weight[2:] - weight[:1], "bias": bias[2:] - bias[:1]})
    monitor = Monitor(model, "msp", preprocess=toys.PREPROCESS, classes=["blue", "red"]).fit(IMAGES, unseen=True)
    with torch.no_grad():
        logits = model(toys.inputs([IMAGES[0], IMAGES[2]]))
    for results in (monitor.score([IMAGES[0], IMAGES[2]]), monitor.score(logits=logits)):
        assert [row["predicted_class"] for row in results] == ["blue", "red"]
        assert results.scores == pytest.approx(-logits.abs().sigmoid()[:, 0].numpy(), abs=1e-4)


@pytest.mark.download
def test_a_published_head_is_used_only_where_the_labels_cover_most_of_it():
    models = open_pipeline("energy", ModelOptions("timm/resnet18.a1_in1k")).models
    wnids = [names[-1] for names in models.backbone.names]
    assert may_have_seen(wnids, models, needed=True)
    assert may_have_seen([], models, needed=True)
    assert not may_have_seen(wnids[:10], models, needed=True)
    assert not may_have_seen(["good", "scratched"], models, needed=True)

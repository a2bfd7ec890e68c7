"""Users' weights, as their training code saves them."""

import argparse
import os

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from tests import toys
from whyood import WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.options import ModelOptions
from whyood.models.runtime.devices import relative_error


def prefixed(weights, prefix):
    return {prefix + key: value for key, value in weights.items()}


FORMS = {
    "plain": lambda w: w,
    "data parallel": lambda w: prefixed(w, "module."),
    "compiled": lambda w: {"model": prefixed(w, "module._orig_mod."), "epoch": 3},
    "tutorial": lambda w: {"model_state_dict": w, "optimizer_state_dict": {"state": {}}, "loss": 0.1},
    "lightning": lambda w: {
        "state_dict": prefixed(w, "model.") | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": {"args": argparse.Namespace(rate=0.1)},
        "pytorch-lightning_version": "2.5.0",
    },
}


def same_logits(backbone, model):
    network = backbone.network
    with torch.no_grad():
        return (
            relative_error(network.head(network.fingerprint), model.eval()(network.normalise(network.synthetic))) < 1e-3
        )


@pytest.mark.parametrize("form", [*FORMS, "safetensors"])
def test_each_form_of_checkpoint_loads(form, tmp_path):
    model, path = toys.classifier(), tmp_path / f"weights.{form}"
    if form == "safetensors":
        safetensors.torch.save_file(model.state_dict(), path)
    else:
        torch.save(FORMS[form](model.state_dict()), path)
    assert same_logits(open_backbone("tests.toys:Net", weights=path, preprocess=toys.PREPROCESS), model)


def grey_resnet():
    model = torchvision.models.resnet18(num_classes=4)
    model.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    return model


@pytest.mark.parametrize(
    ("name", "make", "preprocess"),
    [
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=4), "size=48"),
        ("resnet18", grey_resnet, "size=48,channels=1"),
        ("efficientnet_b0", lambda: timm.create_model("efficientnet_b0", num_classes=4), "size=48"),
        ("test_resnet", lambda: timm.create_model("test_resnet", num_classes=4), None),
    ],
)
def test_an_architecture_takes_its_library_and_classes_from_the_weights(name, make, preprocess, tmp_path):
    model = make()
    torch.save(model.state_dict(), tmp_path / "w.pt")
    backbone = open_backbone(name, weights=tmp_path / "w.pt", preprocess=preprocess)
    (tmp_path / "w.pt").unlink()
    assert same_logits(backbone, model)
    assert same_logits(restore_backbone(backbone.state(), ModelOptions()), model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w | {"head.weight": torch.zeros(7, 24)}, r"head.weight is \[7, 24\] where the model's is \[3, 24\]"),
        (lambda w: {k: v for k, v in w.items() if k != "head.bias"}, "they lack head.bias"),
        (lambda w: w | {"extra.weight": torch.zeros(1)}, "the model has no extra.weight"),
        (lambda w: prefixed(w, "net.") | {"top.weight": torch.zeros(1)}, "they lack body.0.weight"),
        (lambda w: {"epoch": 1, "things": w}, "has no state dict .* the keys epoch, things"),
    ],
)
def test_weights_that_dont_fit_are_named(change, message, tmp_path):
    torch.save(change(toys.Net().state_dict()), tmp_path / "w.pt")
    with pytest.raises(WhyoodError, match=message):
        open_backbone("tests.toys:Net", weights=tmp_path / "w.pt", preprocess=toys.PREPROCESS)


def test_a_pickled_object_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Trap()}, tmp_path / "w.pt")
    with pytest.raises(WhyoodError, match=r"model\.state_dict\(\)"):
        open_backbone("resnet18", weights=tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_other_weights_or_code_are_refused_at_load(tmp_path):
    class Doubling(toys.Net):
        def features(self, inputs):
            return 2 * super().features(inputs)

    state = open_backbone(toys.classifier(), preprocess=toys.PREPROCESS).state()
    torch.save(toys.Net().state_dict(), tmp_path / "other.pt")
    assert same_logits(restore_backbone(state, ModelOptions(toys.Net())), toys.classifier())
    with pytest.raises(WhyoodError, match="not the weights"):
        restore_backbone(state, ModelOptions(toys.Net(), tmp_path / "other.pt"))
    with pytest.raises(WhyoodError, match=r"100\.0% from those it gave"):
        restore_backbone(state, ModelOptions(Doubling()))
    with pytest.raises(WhyoodError, match="never import code"):
        restore_backbone(state, ModelOptions())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet19", "did you mean resnet"),
        ("a/b/c", "neither a folder nor a hub id"),
        ("nowhere:build", "can't import nowhere"),
        ("tests.toys:CLASSES", "must be a plain nn.Module"),
        ("tests.toys:Net", "say how this model's inputs are made"),
        (__file__, "give it as --weights"),
    ],
)
def test_an_unknown_model_is_named(model, message):
    with pytest.raises(WhyoodError, match=message):
        open_backbone(model)

"""Named architectures and model folders, with the changes that users make before they train."""

import logging
import subprocess
import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from tests import toys
from tests.models.loading.outputs import same_logits
from whyood import Monitor, Preprocess, WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.options import ModelOptions
from whyood.models.runtime.fingerprints import make_synthetic_images

tv = torchvision.models
SMALL = "size=64"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def changed(model, **layers):
    for name, layer in layers.items():
        model.set_submodule(name, layer)
    return model


def behind_dropout(width):
    return nn.Sequential(nn.Dropout(), nn.Linear(width, 4))


def without_last_child(model):
    return nn.Sequential(*list(model.children())[:-1])


def wrapped(**parts):
    return nn.Sequential(OrderedDict(parts))


def settled(model, preprocess=SMALL):
    """Give an untrained model's batch norms the statistics of some images, as training would."""
    preprocess = Preprocess.parse(preprocess)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(preprocess.normalise(torch.stack([preprocess(image) for image in make_synthetic_images(6)])))
    return model


def open_saved(name, model, preprocess, folder):
    torch.save(model.state_dict(), folder / "w.pt")
    return open_backbone(name, weights=folder / "w.pt", preprocess=preprocess)


def check_loads_and_restores(name, model, preprocess, folder):
    backbone = open_saved(name, model, preprocess, folder)
    (folder / "w.pt").unlink()
    assert same_logits(backbone, model)
    assert same_logits(restore_backbone(backbone.state(), ModelOptions()), model)
    return backbone


CLASSIFIERS = {
    "classes": ("resnet18", lambda: tv.resnet18(num_classes=4), SMALL),
    "grey": (
        "resnet18",
        lambda: changed(tv.resnet18(), conv1=nn.Conv2d(1, 64, 7, 2, 3, bias=False)),
        "size=48,channels=1",
    ),
    "timm's": ("efficientnet_b0", lambda: timm.create_model("efficientnet_b0", num_classes=4), SMALL),
    "own preprocessing": ("test_resnet", lambda: timm.create_model("test_resnet", num_classes=4), None),
    "dropout added": ("resnet18", lambda: changed(tv.resnet18(), fc=behind_dropout(512)), SMALL),
    "no bias": ("resnet18", lambda: changed(tv.resnet18(), fc=nn.Linear(512, 4, bias=False)), SMALL),
    "dropout removed": (
        "mobilenet_v2",
        lambda: settled(changed(tv.mobilenet_v2(), classifier=nn.Linear(1280, 4))),
        SMALL,
    ),
    "hidden layer removed": (
        "mobilenet_v3_small",
        lambda: settled(changed(tv.mobilenet_v3_small(), classifier=nn.Sequential(nn.Linear(576, 4)))),
        SMALL,
    ),
    "convolution": ("squeezenet1_1", lambda: tv.squeezenet1_1(num_classes=4), SMALL),
    "wrapper's head": (
        "resnet18",
        lambda: wrapped(body=without_last_child(tv.resnet18()), flat=nn.Flatten(), classifier=nn.Linear(512, 4)),
        SMALL,
    ),
    "two heads": (
        "deit_tiny_distilled_patch16_224",
        lambda: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=4, img_size=64),
        SMALL,
    ),
    "other size": ("test_vit", lambda: timm.create_model("test_vit", img_size=(64, 96), num_classes=4), "size=64x96"),
    "swin's other size": (
        "swin_tiny_patch4_window7_224",
        lambda: timm.create_model("swin_tiny_patch4_window7_224", img_size=64, num_classes=4),
        SMALL,
    ),
    "torchvision's other size": (
        "vit_b_32",
        lambda: changed(tv.vit_b_32(image_size=64), heads=nn.Linear(768, 4)),
        SMALL,
    ),
}


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_an_architecture_follows_its_weights(case, tmp_path):
    name, make, preprocess = CLASSIFIERS[case]
    backbone = check_loads_and_restores(name, make(), preprocess, tmp_path)
    assert (backbone.network.head is None) == (case in ("convolution", "two heads"))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("resnet18", lambda: changed(tv.resnet18(), fc=nn.Identity())),
        ("resnet18", lambda: without_last_child(tv.resnet18())),
        ("mobilenet_v3_small", lambda: settled(changed(tv.mobilenet_v3_small(), classifier=nn.Identity()))),
        ("test_convnext", lambda: timm.create_model("test_convnext", num_classes=0)),
        ("levit_128s", lambda: timm.create_model("levit_128s", img_size=64, num_classes=0)),
    ],
)
def test_weights_without_a_head_give_features_and_say_so(name, make, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "whyood"):
        assert check_loads_and_restores(name, make(), SMALL, tmp_path).network.head is None
    assert f"{name} has no head" in caplog.text


def test_a_head_that_was_saved_apart_is_used(tmp_path):
    body, head = changed(tv.resnet18(), fc=nn.Identity()), nn.Linear(512, 4)
    torch.save({"encoder": body.state_dict(), "classifier": head.state_dict()}, tmp_path / "w.pt")
    assert same_logits(
        open_backbone("resnet18", weights=tmp_path / "w.pt", preprocess=SMALL), nn.Sequential(body, head)
    )


def mlp():
    return nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 4))


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("resnet18", lambda: changed(tv.resnet18(), fc=mlp()), "no fc.0.weight.*activations.*file.py:factory"),
        ("resnet18", lambda: wrapped(body=changed(tv.resnet18(), fc=nn.Identity()), top=mlp()), "no top.0.*factory"),
        ("resnet18", lambda: wrapped(body=tv.resnet18(), top=nn.Linear(1000, 4)), "no top.weight.*factory"),
        ("test_vit", lambda: timm.create_model("test_vit", img_size=96), "another input size: give it"),
    ],
)
def test_a_change_that_the_weights_cant_tell_names_the_way_out(name, make, message, tmp_path):
    with pytest.raises(WhyoodError, match=message):
        open_saved(name, make(), SMALL, tmp_path)


INCEPTION = "imagenet,size=96"


def inception(build, *, transform_input, auxiliary=False):
    model = settled(
        build(num_classes=4, aux_logits=False, transform_input=transform_input, init_weights=False), INCEPTION
    )
    if auxiliary:
        model.AuxLogits = tv.inception.InceptionAux(768, 4 if auxiliary == "fitting" else 1000)
    return model


@pytest.mark.parametrize(
    ("build", "transform_input", "auxiliary"),
    [
        (tv.inception_v3, True, "left as published"),
        (tv.inception_v3, True, False),
        (tv.inception_v3, False, "fitting"),
        (tv.googlenet, True, False),
        (tv.googlenet, False, False),
    ],
)
def test_inception_rescales_its_input_as_in_training(build, transform_input, auxiliary, tmp_path):
    model = inception(build, transform_input=transform_input, auxiliary=auxiliary)
    check_loads_and_restores(build.__name__, model, INCEPTION, tmp_path)


def test_statistics_that_suit_either_input_are_refused(tmp_path):
    model = inception(tv.googlenet, transform_input=False)
    model.conv1.bn.running_var /= 2
    with pytest.raises(WhyoodError, match=r"transform_input.*factory"):
        open_saved("googlenet", model, INCEPTION, tmp_path)


def test_a_monitor_without_load_settings_has_the_architecture_as_its_library_builds_it(tmp_path):
    model = settled(tv.googlenet(init_weights=False, transform_input=True), INCEPTION)
    model.transform_input = False
    state = open_backbone(model, preprocess=INCEPTION).state()
    state["origin"] = state["origin"] | {"kind": "architecture", "name": "googlenet"}
    for key in ("averaged", "library", "resized", "transform_input"):
        del state[key]
    assert same_logits(restore_backbone(state, ModelOptions()), model)


def test_a_folder_takes_weights_of_another_size_and_head(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), tmp_path / "vit", safe_serialization=True)
    model = changed(timm.create_model("test_vit", img_size=64), head=behind_dropout(64))
    check_loads_and_restores("~/vit", model, SMALL, tmp_path)


def test_a_transformers_backbone_takes_its_own_state_dict(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    model = transformers.ResNetModel(config)
    model.register_forward_hook(lambda _, __, output: output.pooler_output)
    check_loads_and_restores(tmp_path, model, SMALL, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mapped files from /proc")
@pytest.mark.parametrize("kind", ["timm", "ViT", "Dinov2"])
def test_a_folders_files_are_unmapped_before_they_are_deleted(kind, tmp_path, monkeypatch):
    if kind == "timm":
        timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    else:
        sizes = {
            "hidden_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 64,
            "patch_size": 16,
        }
        transformers.AutoModel.from_config(getattr(transformers, f"{kind}Config")(**sizes)).save_pretrained(tmp_path)
    state, mapped = open_backbone(tmp_path, preprocess=SMALL).state(), []

    class Watched(tempfile.TemporaryDirectory):
        def cleanup(self):
            mapped.append(self.name in Path("/proc/self/maps").read_text())
            super().cleanup()

    monkeypatch.setattr(tempfile, "TemporaryDirectory", Watched)
    restore_backbone(state, ModelOptions())
    assert mapped == [False]


def test_monitors_give_the_same_scores_in_a_new_process(tmp_path):
    models = {
        "resnet18": (changed(tv.resnet18(), fc=behind_dropout(512)), SMALL),
        "test_convnext": (timm.create_model("test_convnext", num_classes=0), SMALL),
        "test_vit": (timm.create_model("test_vit", img_size=64, num_classes=4), SMALL),
        "googlenet": (inception(tv.googlenet, transform_input=True), INCEPTION),
    }
    new, expected = toys.write_folder(tmp_path / "new", 4, 1000), {}
    for name, (model, preprocess) in models.items():
        torch.save({"model_ema": model.state_dict(), "best": np.float64(1)}, tmp_path / "w.pt")
        monitor = Monitor(name, "knn:k=5", weights=tmp_path / "w.pt", preprocess=preprocess, cache=False)
        monitor.fit(toys.pictures(60)[0], unseen=True).save(tmp_path / f"{name}.whyood")
        expected[name] = monitor.score(new).scores
    program = (
        "import sys, numpy, whyood\n"
        "for name in sys.argv[2:]:\n"
        "    numpy.save(name, whyood.Monitor.load(name + '.whyood', cache=False).score(sys.argv[1]).scores)"
    )
    subprocess.run([sys.executable, "-c", program, new, *(tmp_path / name for name in models)], check=True)
    for name, scores in expected.items():
        assert np.load(tmp_path / f"{name}.npy") == pytest.approx(scores, rel=1e-4)

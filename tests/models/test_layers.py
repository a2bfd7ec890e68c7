"""The head and the last feature map are found in every family of classifier."""

import copy

import pytest
import timm
import torch
import torchvision
from torch import nn

from tests import toys
from whyood import Monitor, WhyoodError
from whyood.models.backbone import open_backbone
from whyood.models.runtime.fingerprints import relative_error
from whyood.signals.signals import Need

tv = torchvision.models
SMALL_SWIN = {"embed_dim": 16, "depths": [1, 1], "num_heads": [2, 2]}


def tv_convnext():
    blocks = [tv.convnext.CNBlockConfig(16, 32, 1), tv.convnext.CNBlockConfig(32, None, 1)]
    return tv.ConvNeXt(blocks, num_classes=5)


def tv_vit():
    model = tv.VisionTransformer(64, 16, 2, 2, 32, 64, num_classes=5)
    nn.init.normal_(model.heads.head.weight)  # it starts at zero
    return model


def flattening():
    """Like most first models: no pooling, a hidden layer, and a log-softmax."""
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 8, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(8 * 13 * 13, 20), nn.ReLU(), nn.Dropout(), nn.Linear(20, 5), nn.LogSoftmax(1)),
    )


MODELS = {
    "torchvision resnet": (lambda: tv.resnet18(num_classes=5), "fc", (512, 2, 2)),
    "torchvision convnext": (tv_convnext, "classifier.2", (32, 8, 8)),
    "torchvision efficientnet": (lambda: tv.efficientnet_b0(num_classes=5), "classifier.1", (1280, 2, 2)),
    "torchvision vit": (tv_vit, "heads.head", (32, 4, 4)),
    "torchvision swin": (
        lambda: tv.SwinTransformer([4, 4], window_size=[4, 4], num_classes=5, **SMALL_SWIN),
        "head",
        (32, 8, 8),
    ),
    "timm resnet": (lambda: timm.create_model("test_resnet", num_classes=5), "fc", (96, 2, 2)),
    "timm convnext": (lambda: timm.create_model("test_convnext", num_classes=5), "head.fc", (64, 2, 2)),
    "timm efficientnet": (lambda: timm.create_model("test_efficientnet", num_classes=5), "classifier", (256, 2, 2)),
    "timm vit": (lambda: timm.create_model("test_vit", img_size=64, reg_tokens=4, num_classes=5), "head", (64, 4, 4)),
    "timm swin": (
        lambda: timm.models.SwinTransformer(img_size=64, window_size=4, num_classes=5, **SMALL_SWIN),
        "head.fc",
        (32, 8, 8),
    ),
    "hand-written": (lambda: toys.Net(5), "head", (24, 16, 16)),
    "flattening": (flattening, "9", (8, 13, 13)),
}


@pytest.mark.parametrize("name", MODELS)
def test_head_and_map_are_found(name):
    make, head, shape = MODELS[name]
    torch.manual_seed(0)
    model = make().eval()
    network = open_backbone(model, preprocess="size=64,mean=0.5,std=0.25").network
    pixels = torch.stack([network.preprocess(image) for image in toys.pictures(3)[0]])
    signals = network.run(pixels, Need.MAPS)
    with torch.no_grad():
        expected = model((pixels / 255 - 0.5) / 0.25)
    logits = network.head(signals.features)
    assert network.layers.head == head
    assert signals.maps.shape == (3, *shape)
    assert relative_error(logits.log_softmax(1) if name == "flattening" else logits, expected) < 1e-3


def test_named_layers_are_used_and_checked():
    def opened(**layers):
        return open_backbone(flattening(), preprocess="size=64", **layers).network

    network = opened(map_layer="2")
    assert network.run(network.synthetic, Need.MAPS).maps.shape == (2, 6, 15, 15)
    with pytest.raises(WhyoodError, match="'6' is not the model's head"):
        opened(head_layer="6")
    with pytest.raises(WhyoodError, match="no layer 'fc'"):
        opened(head_layer="fc")
    with pytest.raises(WhyoodError, match="'9' gives no feature map"):
        opened(map_layer="9")


def test_a_wrong_input_size_is_named():
    with pytest.raises(WhyoodError, match=r"shape \(3, 32, 32\); check its preprocessing"):
        open_backbone(flattening(), preprocess="size=32")


def test_the_users_model_is_left_as_found(normal_folder):
    model, calls = toys.classifier().train().double(), []
    model.body.register_forward_hook(lambda *_: calls.append(1))
    before = copy.deepcopy(model.state_dict())
    monitor = Monitor(model, ["energy", "odin", "gram"], preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    assert len(monitor.score(toys.picture(5000))) == 1
    assert all(module.training for module in model.modules())
    assert all(p.requires_grad and p.grad is None and p.dtype == torch.float64 for p in model.parameters())
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    assert (calls, sum(len(module._forward_hooks) for module in model.modules())) == ([], 1)

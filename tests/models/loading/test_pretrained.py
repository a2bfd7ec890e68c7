"""Published models give what their own libraries give, with their own preprocessing."""

import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image
from torchvision import transforms
from torchvision.models import ResNet50_Weights
from torchvision.transforms import v2

from whyood import Preprocess, WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.foreign_preprocess import from_torchvision, from_transformers
from whyood.models.loading.hub import fetch_model
from whyood.models.options import ModelOptions
from whyood.models.runtime.devices import relative_error
from whyood.signals.signals import Need


@pytest.fixture(scope="module")
def photo():
    return Image.fromarray(load_sample_image("china.jpg"))


@pytest.mark.download
def test_timm_classifier(photo):
    backbone = open_backbone("timm/resnet18.a1_in1k", precision="float32")
    model = timm.create_model(f"local-dir:{fetch_model('timm/resnet18.a1_in1k')[0]}", pretrained=True).eval()
    inputs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]
    network = backbone.network
    signals = network.run(network.preprocess(photo)[None], Need.MAPS)
    with torch.no_grad():
        assert relative_error(network.head(signals.features), model(inputs)) < 1e-4
        assert relative_error(signals.maps, model.forward_features(inputs)) < 1e-4
    assert backbone.names[0] == ("tench", "Tinca tinca", "n01440764")


@pytest.mark.download
def test_the_default_model_sees_the_whole_frame(photo):
    network = open_backbone(precision="float32").network
    pixels = network.preprocess(photo)[None]
    assert np.array_equal(pixels[0].permute(1, 2, 0), photo.resize((224, 224), Image.Resampling.BICUBIC))
    signals = network.run(pixels, Need.MAPS)
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(fetch_model("facebook/dinov2-small")[0])(
            network.normalise(pixels)
        )[0]
    assert network.head is None
    assert relative_error(signals.features, tokens[:, 0]) < 1e-4
    assert relative_error(signals.maps.flatten(2).mT, tokens[:, 1:]) < 1e-4


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ViTImageProcessor(),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 384}),
        lambda: transformers.BitImageProcessor(size={"shortest_edge": 256}),
        lambda: transformers.DeiTImageProcessor(),
    ],
)
def test_image_processors(processor, photo):
    photo = photo.crop((0, 0, 400, 320))  # transformers rounds an odd margin down, and torchvision to even
    preprocess = from_transformers(processor().to_dict())
    expected = processor()(photo, return_tensors="pt")["pixel_values"][0]
    assert relative_error(preprocess.normalise(preprocess(photo)), expected) < 0.02


@pytest.mark.parametrize(
    "transform",
    [
        ResNet50_Weights.IMAGENET1K_V2.transforms(),
        transforms.Compose([transforms.Resize(70), transforms.CenterCrop(64), transforms.ToTensor()]),
        transforms.Compose([transforms.Grayscale(), transforms.Resize((20, 30)), transforms.ToTensor()]),
        v2.Compose([v2.Resize((32, 32)), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([0.5], [0.2])]),
    ],
)
def test_torchvision_transforms(transform, photo):
    preprocess = from_torchvision(transform)
    assert relative_error(preprocess.normalise(preprocess(photo)), transform(photo)) < 1e-5
    assert Preprocess.parse(str(preprocess)) == preprocess


def test_a_random_transform_is_refused():
    with pytest.raises(WhyoodError, match="RandomHorizontalFlip"):
        from_torchvision(transforms.Compose([transforms.Resize(32), transforms.RandomHorizontalFlip()]))


VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64, "image_size": 48}
NAMED = {"id2label": {0: "cat", 1: "dog, hound"}}
CNN = {"hidden_sizes": [16, 24], "depths": [1, 1]}


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, **NAMED)), (32, 3, 3)),
        (lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig(**CNN, **NAMED)), (24, 6, 6)),
        (lambda: transformers.ViTModel(transformers.ViTConfig(**VIT), add_pooling_layer=False), (32, 3, 3)),
        (lambda: transformers.ConvNextModel(transformers.ConvNextConfig(**CNN, num_stages=2)), (24, 6, 6)),
    ],
)
def test_a_local_folder_travels_with_the_monitor(make, shape, tmp_path):
    model = make().eval()
    model.save_pretrained(tmp_path / "model")
    transformers.ViTImageProcessor(size={"height": 48, "width": 48}).save_pretrained(tmp_path / "model")
    state = open_backbone(tmp_path / "model", precision="float32").state()
    shutil.rmtree(tmp_path / "model")
    backbone = restore_backbone(state, ModelOptions())
    network = backbone.network
    signals = network.run(network.synthetic, Need.MAPS)
    with torch.no_grad():
        output = model(network.normalise(network.synthetic))
    assert signals.maps.shape[1:] == shape
    if network.head:
        assert backbone.names == (("cat",), ("dog", "hound"))
        assert relative_error(network.head(signals.features), output.logits) < 1e-4
    else:
        assert relative_error(signals.features, output.get("pooler_output", output[0][:, 0])) < 1e-4


def test_a_text_model_is_refused(tmp_path):
    transformers.BertModel(transformers.BertConfig(**VIT, vocab_size=10)).save_pretrained(tmp_path)
    with pytest.raises(WhyoodError, match="as an image model: it takes input_ids"):
        open_backbone(tmp_path)

"""Published models give what their own libraries give, with their own preprocessing."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from whyood import Preprocess, WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.hub import fetch_model
from whyood.models.loading.image_processor import from_transformers
from whyood.models.options import ModelOptions
from whyood.models.runtime.fingerprints import relative_error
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


@pytest.mark.download
def test_the_default_model_starts_without_transformers_and_agrees_with_its_processor():
    program = "import sys; from whyood.models.backbone import open_backbone as o"
    program += (
        "; print(o(precision='float32').network.preprocess); assert not {'transformers', 'sympy'} & {*sys.modules}"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    processor = transformers.AutoImageProcessor.from_pretrained(fetch_model("facebook/dinov2-small")[0])
    assert Preprocess.parse(printed.strip()) == from_transformers(processor, whole_frame=True)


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


def test_a_folder_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    transformers.ViTModel(transformers.ViTConfig(**VIT)).save_pretrained(tmp_path / "model")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert open_backbone("~/model", preprocess="size=48").origin.name == "model"

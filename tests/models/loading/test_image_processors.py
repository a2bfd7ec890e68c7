"""A published model gets the inputs that its own image processor makes, or is refused with the cause."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from tests.models.loading.families import FAMILIES, PHOTO, SQUARE, VIT, make_inputs, make_processor, save_family
from whyood import Preprocess, WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.image_processor import from_transformers
from whyood.models.loading.pretrained import load_folder
from whyood.models.options import ModelOptions
from whyood.models.runtime.fingerprints import relative_error

CLASSIFIER = transformers.AutoModelForImageClassification
# Their crops leave margins of every remainder by 4, on which ways of rounding differ.
PHOTOS = [PHOTO.crop((0, 0, width, 427)) for width in (640, 633, 631, 629, 301)] + [PHOTO.resize((32, 32))]


def assert_same_inputs(preprocess, processor):
    for photo in PHOTOS:  # torch and Pillow round differently, by up to 0.6%
        expected = processor(photo, return_tensors="pt")["pixel_values"]
        assert relative_error(make_inputs(preprocess, photo), expected) < 0.01


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_gets_its_own_inputs(family, tmp_path):
    _, processor = save_family(family, tmp_path, CLASSIFIER)
    assert_same_inputs(load_folder(tmp_path, family).preprocess, processor)


@pytest.mark.parametrize("family", ["mobilevit", "levit", "poolformer", "efficientnet"])
def test_a_classifier_gives_its_own_logits_also_when_restored(family, tmp_path):
    model, processor = save_family(family, tmp_path, CLASSIFIER)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path, use_fast=False)(PHOTOS[:2], return_tensors="pt")
    for layer in model.modules():  # without statistics, a deep random network gives every image the same logits
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.reset_parameters()
            layer.momentum = 1.0
    model.train()(**processor([PHOTO.rotate(angle) for angle in range(0, 360, 20)], return_tensors="pt"))
    model.eval().save_pretrained(tmp_path)
    network = restore_backbone(open_backbone(tmp_path, precision="float32").state(), ModelOptions()).network
    features = network.run(torch.stack([network.preprocess(photo) for photo in PHOTOS[:2]])).features
    assert relative_error(network.head(features), model(**inputs).logits) < 1e-3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in sorted({name for _, name, _ in FAMILIES.values()})),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
        ("MobileViT", {"do_flip_channel_order": False}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
        ("EfficientNet", {"do_center_crop": True}),
        ("PoolFormer", {"size": {"height": 80, "width": 100}, "crop_size": {"height": 80, "width": 100}}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ViT", {"do_normalize": False, "size": {"height": 40, "width": 90}, "resample": 1}),
    ],
)
def test_a_processor_is_copied(name, settings):
    processor = make_processor(name, **settings)
    preprocess = from_transformers(processor)
    assert_same_inputs(preprocess, processor)
    assert Preprocess.parse(str(preprocess)) == preprocess


def test_pixels_stay_rgb_for_a_model_that_takes_bgr():
    processor = make_processor("MobileViT", size={"shortest_edge": 288})
    preprocess, red = from_transformers(processor), Image.new("RGB", (50, 50), "red")
    assert preprocess(red)[:, 0, 0].tolist() == [255, 0, 0]
    recovered = preprocess.denormalise(processor(red, return_tensors="pt")["pixel_values"])
    assert recovered[0, :, 0, 0].tolist() == pytest.approx([1, 0, 0])


def test_a_model_without_a_head_gets_its_own_colours_and_the_whole_frame(tmp_path):
    _, processor = save_family("mobilevit", tmp_path)
    expected = processor(PHOTO, size=SQUARE, do_center_crop=False, return_tensors="pt")["pixel_values"]
    assert relative_error(make_inputs(load_folder(tmp_path, "model").preprocess), expected) < 0.01


def test_an_old_processor_file_is_read_as_transformers_reads_it(tmp_path):
    save_family("mobilevit", tmp_path, CLASSIFIER)
    old = {"feature_extractor_type": "MobileViTFeatureExtractor", "size": 72, "crop_size": 64, "resample": 2}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(old))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    assert_same_inputs(load_folder(tmp_path, "model").preprocess, processor)


def test_a_grey_model_gets_one_channel(tmp_path):
    transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, num_channels=1)).save_pretrained(tmp_path)
    processor = make_processor("ViT", size=SQUARE, image_mean=[0.2], image_std=[0.3])
    processor.save_pretrained(tmp_path)
    grey = np.array(PHOTO.convert("L"))[..., None]
    expected = processor(grey, input_data_format="channels_last", return_tensors="pt")["pixel_values"]
    assert relative_error(make_inputs(open_backbone(tmp_path).network.preprocess), expected) < 0.01


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("ViT", {"size": {"shortest_edge": 64}}, "gives each image an input size of its own"),
        ("ViT", {"do_resize": False}, "gives each image an input size of its own"),
        ("Owlv2", {"size": SQUARE}, "does more than resize, crop and normalise"),
        ("Siglip2", {}, "doesn't make one picture of each image"),
    ],
)
def test_a_processor_that_cannot_be_copied_stops_only_those_who_need_it(name, settings, cause, tmp_path):
    save_family("resnet", tmp_path, CLASSIFIER)
    make_processor(name, **settings).save_pretrained(tmp_path)
    for given in (None, "size=64"):
        with pytest.raises(WhyoodError, match=f"{cause}.*give --preprocess"):
            open_backbone(tmp_path, preprocess=given)
    state = open_backbone(tmp_path, preprocess="size=64,mean=0.5,std=0.5").state()
    assert restore_backbone(state, ModelOptions()).network.preprocess == Preprocess(64, mean=0.5, std=0.5)


def save_timm(folder, **settings):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=settings)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@pytest.mark.parametrize("settings", [{}, {"crop_mode": "squash"}, {"crop_mode": "squash", "input_size": (3, 64, 96)}])
def test_a_timm_classifier_gets_its_own_inputs(settings, tmp_path):
    transform = save_timm(tmp_path, **settings)
    preprocess = load_folder(tmp_path, "model").preprocess
    assert all(relative_error(make_inputs(preprocess, photo), transform(photo)[None]) < 1e-5 for photo in PHOTOS)


@pytest.mark.parametrize("settings", [{"crop_mode": "border"}, {"input_size": (3, 64, 96)}])
def test_a_timm_transform_that_cannot_be_copied_is_refused(settings, tmp_path):
    save_timm(tmp_path, **settings)
    with pytest.raises(WhyoodError, match="can't be copied: it has crop_mode"):
        open_backbone(tmp_path)


def test_a_monitor_keeps_the_preprocessing_that_it_saved(tmp_path):
    save_family("mobilevit", tmp_path, CLASSIFIER)
    saved = Preprocess(64, 73, "bicubic", 0.5, 0.5)
    state = open_backbone(tmp_path, preprocess=saved, precision="float32").state()
    for optional in ("colour", "rounding", "aspect"):
        del state["preprocess"][optional]
    assert restore_backbone(state, ModelOptions()).network.preprocess == saved

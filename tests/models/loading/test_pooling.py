"""A published model without classes gives the features that its library means, the same each time."""

import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from tests.models.loading.families import (
    PHOTO,
    SQUARE,
    VIT,
    compute_features,
    make_inputs,
    make_processor,
    save_family,
)
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.hub import fetch_model
from whyood.models.options import ModelOptions
from whyood.models.runtime.fingerprints import relative_error
from whyood.signals.signals import Need


def reopen(folder, **options):
    """Open a model, and return it as a monitor gets it back."""
    return restore_backbone(open_backbone(folder, precision="float32", **options).state(), ModelOptions())


def test_vit_mae_sees_every_patch_in_its_place(tmp_path):
    decoder = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_num_attention_heads": 2}
    transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(**VIT, **decoder)).save_pretrained(tmp_path)
    make_processor("ViT", size=SQUARE).save_pretrained(tmp_path)
    network = reopen(tmp_path).network
    signals = network.run(network.preprocess(PHOTO).expand(3, -1, -1, -1), Need.MAPS)
    model = transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0).requires_grad_(False)
    output = model(make_inputs(network.preprocess))
    patches = output.last_hidden_state[:, 1:][:, output.ids_restore[0]]
    assert relative_error(signals.features, output.last_hidden_state[:, 0].expand(3, -1)) < 1e-4
    assert relative_error(signals.maps.flatten(2).mT, patches.expand(3, -1, -1)) < 1e-4


@pytest.mark.parametrize(
    ("family", "pool"),
    [
        ("ijepa", lambda hidden: hidden.mean(1)),
        *((family, lambda hidden: hidden.mean((2, 3))) for family in ("poolformer", "segformer", "pvt_v2", "cvt")),
        ("swiftformer", lambda hidden: hidden.mean((2, 3))),
        ("vit_msn", lambda hidden: hidden[:, 0]),
        ("pvt", lambda hidden: hidden[:, 0]),
    ],
)
def test_without_a_pooler_the_features_are_the_class_token_or_else_the_mean(family, pool, tmp_path):
    model, _ = save_family(family, tmp_path)
    backbone = reopen(tmp_path)
    expected = pool(model(make_inputs(backbone.network.preprocess)).last_hidden_state)
    assert relative_error(compute_features(backbone), expected) < 1e-4


def test_a_monitor_that_names_no_pooling_keeps_the_first_token_and_a_cache_of_its_own(tmp_path):
    model, _ = save_family("ijepa", tmp_path)
    new = open_backbone(tmp_path, precision="float32")
    state = new.state()
    del state["pooling"]
    state["fingerprint"] = model(new.network.normalise(new.network.synthetic)).last_hidden_state[:, 0]
    old = restore_backbone(restore_backbone(state, ModelOptions()).state(), ModelOptions())
    expected = model(make_inputs(old.network.preprocess)).last_hidden_state[:, 0]
    assert relative_error(compute_features(old), expected) < 1e-4
    assert old.cache_key != new.cache_key


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_a_whole_checkpoint_gives_its_image_embedding(family, tmp_path):
    model, processor = save_family(family, tmp_path)
    # As a processor of images and text saves it.
    (tmp_path / "preprocessor_config.json").unlink()
    (tmp_path / "processor_config.json").write_text(f'{{"image_processor": {processor.to_json_string()}}}')
    backbone, square = reopen(tmp_path), PHOTO.crop((0, 0, 400, 400))
    output = model(input_ids=torch.tensor([[1, 5, 2]]), **processor(square, return_tensors="pt"))
    features = torch.nn.functional.normalize(compute_features(backbone, square))
    assert relative_error(features, output.image_embeds) < 0.005
    assert backbone.network.head is None
    assert backbone.network.run(backbone.network.synthetic, Need.MAPS).maps.shape[1:] == (32, 4, 4)


@pytest.mark.download
def test_siglip_gives_its_image_embedding():
    name = "google/siglip-base-patch16-224"
    features, folder = compute_features(open_backbone(name, precision="float32")), fetch_model(name)[0]
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(PHOTO, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder).get_image_features(**inputs).pooler_output
    assert relative_error(features, expected) < 0.01


TINY = {"embed_dim": 32, "depth": 2, "num_heads": 2}


def save_timm(folder, name, *, trained_bias=False, **settings):
    model = timm.create_model(name, **TINY, **settings).eval().requires_grad_(False)
    if trained_bias:
        model.head.bias.normal_()
    timm.models._hub.save_for_hf(model, folder, model_args=TINY, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("name", "settings", "classifies"),
    [
        ("vit_base_patch32_clip_224.openai", {}, False),
        ("vit_base_patch32_clip_224.openai", {"num_classes": 24}, False),
        ("vit_base_patch32_siglip_256.v2_webli", {}, False),
        ("vit_base_patch32_clip_224.openai", {"num_classes": 24, "trained_bias": True}, True),
        ("vit_base_patch32_clip_224.openai_ft_in1k", {}, True),
    ],
)
def test_timms_clip_projection_is_no_classifier(name, settings, classifies, tmp_path):
    model = save_timm(tmp_path, name, **settings)
    backbone = reopen(tmp_path)
    network, features = backbone.network, compute_features(backbone)
    assert (network.head is not None, network.preprocess.resize is not None) == (classifies, classifies)
    found = network.head(features) if classifies else features
    assert relative_error(found, model(make_inputs(network.preprocess))) < 1e-4


def test_a_clip_model_that_was_tuned_at_another_size_is_no_classifier(tmp_path):
    small = {"depths": [1, 1, 1, 1], "dims": [8, 8, 8, 8]}
    model = timm.create_model("convnext_large_mlp.clip_laion2b_ft_320", **small)
    timm.models._hub.save_for_hf(model, tmp_path, model_args=small, safe_serialization=True)
    assert open_backbone(tmp_path).network.head is None


def test_a_monitor_that_took_the_projection_for_a_head_keeps_it(tmp_path):
    model = save_timm(tmp_path, "vit_base_patch32_clip_224.openai")
    new = open_backbone(tmp_path, precision="float32")
    inputs = new.network.normalise(new.network.synthetic)
    before = model.forward_head(model.forward_features(inputs), pre_logits=True)
    old = restore_backbone(new.state() | {"head_layer": "head", "fingerprint": before}, ModelOptions()).network
    assert relative_error(old.head(old.fingerprint), model(inputs)) < 1e-4


def test_timm_reads_a_whole_checkpoint_from_open_clips_file(tmp_path):
    model = save_timm(tmp_path, "vit_base_patch32_siglip_256.v2_webli")
    weights = {f"visual.trunk.{key}": value for key, value in model.state_dict().items()}
    save_file(weights | {"text.token_embedding.weight": torch.ones(9, 4)}, tmp_path / "open_clip_model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "pytorch_model.bin").write_text("never read")
    backbone = reopen(tmp_path)
    assert relative_error(compute_features(backbone), model(make_inputs(backbone.network.preprocess))) < 1e-4


def test_a_tower_names_no_kernel_to_download(tmp_path):
    save_family("clip", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["vision_config"]["attn_implementation"] = "owner/kernel"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert open_backbone(tmp_path).network.module.model.config.vision_config._attn_implementation == "sdpa"

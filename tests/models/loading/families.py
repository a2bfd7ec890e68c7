"""Tiny random models of transformers' image families, and what they give for a photograph."""

import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

PHOTO = Image.fromarray(load_sample_image("china.jpg"))
TOWER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
VIT = {**TOWER, "image_size": 64, "patch_size": 16}
TEXT = {**TOWER, "vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SQUARE = {"height": 64, "width": 64}
_CROPPED = {"size": {"shortest_edge": 73}, "crop_size": SQUARE}
_SHORTEST = {"size": {"shortest_edge": 64}}
_STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
_SWIN = {"image_size": 64, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
_HEADS = {"num_attention_heads": [1, 1, 1, 1]}

# The settings of each family's model, the name of its image processor, and that processor's settings.
FAMILIES = {
    "beit": (VIT, "Beit", {"size": SQUARE}),
    "bit": ({**_STAGES, "num_groups": 1, "embedding_size": 8, "hidden_sizes": [32] * 4}, "Bit", _CROPPED),
    "clip": ({"vision_config": VIT, "text_config": TEXT}, "CLIP", {**_SHORTEST, "crop_size": SQUARE}),
    "convnext": (_STAGES, "ConvNext", _SHORTEST),
    "convnextv2": (_STAGES, "ConvNext", {"size": {"shortest_edge": 384}}),
    "cvt": ({"embed_dim": [8, 8, 16], "num_heads": [1, 1, 1], "depth": [1, 2, 3]}, "ConvNext", _SHORTEST),
    "data2vec-vision": (VIT, "Beit", {"size": SQUARE}),
    "deit": (VIT, "DeiT", {"size": {"height": 75, "width": 75}, "crop_size": SQUARE}),
    "dinov2": (VIT, "Bit", _CROPPED),
    "dinov2_with_registers": (VIT, "Bit", _CROPPED),
    "efficientnet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "image_size": 64},
        "EfficientNet",
        {"size": SQUARE, "resample": 0, "image_std": [0.47853944, 0.4732864, 0.47434163]},
    ),
    "focalnet": ({**_STAGES, "embed_dim": 8, "hidden_sizes": [8, 16, 32, 64]}, "Bit", _CROPPED),
    "hiera": ({"embed_dim": 8, "image_size": [64, 64], "depths": [1, 1, 1, 1]}, "Bit", _CROPPED),
    "ijepa": (VIT, "ViT", {"size": SQUARE}),
    "levit": (
        {"image_size": 64, "hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 3], "depths": [1, 1, 1]},
        "Levit",
        {**_SHORTEST, "crop_size": SQUARE},
    ),
    "mobilenet_v1": ({"depth_multiplier": 0.25}, "MobileNetV1", _CROPPED),
    "mobilenet_v2": ({"depth_multiplier": 0.25}, "MobileNetV2", _CROPPED),
    "mobilevit": ({"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}, "MobileViT", _CROPPED),
    "mobilevitv2": ({"width_multiplier": 0.25}, "MobileViT", _CROPPED),
    "poolformer": (_STAGES, "PoolFormer", {**_SHORTEST, "crop_size": SQUARE}),
    "pvt": ({**_STAGES, **_HEADS, "image_size": 64}, "Pvt", {"size": SQUARE}),
    "pvt_v2": ({**_STAGES, **_HEADS}, "Pvt", {"size": SQUARE}),
    "regnet": ({**_STAGES, "groups_width": 8}, "ConvNext", _SHORTEST),
    "resnet": (_STAGES, "ConvNext", _SHORTEST),
    "segformer": ({**_STAGES, **_HEADS}, "Segformer", {"size": SQUARE}),
    "siglip": ({"vision_config": VIT, "text_config": TEXT}, "Siglip", {"size": SQUARE}),
    "swiftformer": ({"depths": [1, 1, 1, 1], "embed_dims": [8, 8, 16, 16]}, "ViT", {"size": SQUARE}),
    "swin": (_SWIN, "ViT", {"size": SQUARE}),
    "swinv2": (_SWIN, "ViT", {"size": SQUARE}),
    "vit": (VIT, "ViT", {"size": SQUARE}),
    "vit_msn": (VIT, "ViT", {"size": SQUARE}),
}


def make_processor(name, **settings):
    return getattr(transformers, f"{name}ImageProcessor")(**settings)


def save_family(family, folder, kind=transformers.AutoModel):
    """Save a model and its processor, and return both."""
    settings, name, processing = FAMILIES[family]
    torch.manual_seed(0)
    # With no architecture named, transformers takes the first of a family's classifiers.
    model = kind.from_config(transformers.AutoConfig.for_model(family, **settings, architectures=[])).eval()
    processor = make_processor(name, **processing)
    for part in (model, processor):
        part.save_pretrained(folder)
    return model.requires_grad_(False), processor


def make_inputs(preprocess, image=PHOTO):
    return preprocess.normalise(preprocess(image))[None]


def compute_features(backbone, image=PHOTO):
    return backbone.network.run(backbone.network.preprocess(image)[None]).features

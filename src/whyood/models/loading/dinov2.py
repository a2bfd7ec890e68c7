"""DINOv2 (Oquab et al., 2024), the default backbone, read from its published weights.

Importing transformers' own takes longer than scoring a hundred images. Modules are named as in the checkpoint.
"""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import gelu, interpolate, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from whyood.models.preprocess import Preprocess

_PLAIN = {"architectures": ["Dinov2Model"], "hidden_act": "gelu"}
_PLAIN_PROCESSOR = {
    "image_processor_type": "BitImageProcessor",
    "rescale_factor": 1 / 255,
    **dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb"), True),
}
_PROCESSOR_SETTINGS = {"size", "crop_size", "resample", "image_mean", "image_std"}


def load_dinov2(folder: Path, config: dict[str, Any]) -> nn.Module | None:
    """The model in `folder`, which gives its class token; or None if that is not a plain DINOv2 as published."""
    file = folder / "model.safetensors"
    if any(config.get(key) != value for key, value in _PLAIN.items()) or not file.is_file():
        return None
    weights = {name: tensor.float() for name, tensor in load_file(file).items()}
    if config["num_hidden_layers"] > len(weights):
        return None
    with torch.device("meta"), _WithoutInitialising():
        model = _Dinov2(config)
    shapes = [{name: tensor.shape for name, tensor in state.items()} for state in (weights, model.model.state_dict())]
    if shapes[0] != shapes[1]:
        return None
    model.model.load_state_dict(weights, assign=True)
    return model


def read_dinov2_preprocess(folder: Path) -> Preprocess | None:
    """Read DINOv2's preprocessing, for the whole frame; or None if the folder has another kind of image processor."""
    if (folder / "processor_config.json").is_file():
        return None
    config = json.loads((folder / "preprocessor_config.json").read_bytes())
    fixed = {key: value for key, value in config.items() if key not in _PROCESSOR_SETTINGS}
    if fixed != _PLAIN_PROCESSOR or not set(config) >= _PROCESSOR_SETTINGS or not isinstance(config["crop_size"], dict):
        return None
    size = config["crop_size"]["height"], config["crop_size"]["width"]
    interpolation = Image.Resampling(config["resample"]).name.lower()
    return Preprocess(size, None, interpolation, config["image_mean"], config["image_std"])


class _WithoutInitialising(TorchFunctionMode):
    """Skips `torch.nn.init`, which on the meta device takes two seconds to import what it needs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if getattr(func, "__module__", "") == nn.init.__name__ else func(*args, **(kwargs or {}))


class _Dinov2(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.any_size_patch = config["patch_size"]
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        sizes = (width, int(width * config["mlp_ratio"]), config["num_attention_heads"], epsilon)
        self.model: Any = _make_sequence(
            embeddings=_Embeddings(width, config["patch_size"], config["image_size"] // config["patch_size"]),
            encoder=_make_sequence(layer=nn.Sequential(*(_Block(*sizes) for _ in range(config["num_hidden_layers"])))),
            layernorm=nn.LayerNorm(width, epsilon),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return self.model(inputs)[:, 0]
        # A converted model computes the class token apart, so the last block's other tokens can be cut where unread.
        last, entering = self.model.encoder.layer[-1], []
        with last.register_forward_pre_hook(lambda _, arguments: entering.append(arguments[0])):
            self.model(inputs)
        return self.model.layernorm(last(entering[0], 1))[:, 0]


class _Embeddings(nn.Module):
    def __init__(self, width: int, patch: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.mask_token = nn.Parameter(torch.empty(1, width))
        self.position_embeddings = nn.Parameter(torch.empty(1, 1 + side * side, width))
        self.patch_embeddings = _make_container(projection=nn.Conv2d(3, width, patch, patch))

    def forward(self, inputs: Tensor) -> Tensor:
        patches = self.patch_embeddings.projection(inputs)
        grid = self.position_embeddings[:, 1:].unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        tokens = (patches + interpolate(grid, patches.shape[2:], mode="bicubic")).flatten(2).transpose(1, 2)
        first = self.cls_token + self.position_embeddings[:, :1]
        return torch.cat([first.expand(len(inputs), -1, -1), tokens], 1)


class _Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, epsilon: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)
        self.layer_scale1, self.layer_scale2 = (
            _make_container(lambda1=nn.Parameter(torch.empty(width))) for _ in range(2)
        )
        self.attention = _make_container(
            attention=_make_container(**{name: nn.Linear(width, width) for name in ("query", "key", "value")}),
            output=_make_container(dense=nn.Linear(width, width)),
        )
        self.mlp = _make_container(fc1=nn.Linear(width, hidden), fc2=nn.Linear(hidden, width))

    def forward(self, tokens: Tensor, count: int | None = None) -> Tensor:
        """Return the first `count` tokens, or all of them."""
        normed, layers = self.norm1(tokens), self.attention.attention
        projected = layers.query(normed[:, :count]), layers.key(normed), layers.value(normed)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in projected)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens[:, :count] + self.attention.output.dense(attended) * self.layer_scale1.lambda1
        return tokens + self.mlp.fc2(gelu(self.mlp.fc1(self.norm2(tokens)))) * self.layer_scale2.lambda1


def _make_sequence(**members: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(members))


def _make_container(**members: nn.Module | nn.Parameter) -> Any:
    group = nn.Module()
    for name, member in members.items():
        setattr(group, name, member)
    return group

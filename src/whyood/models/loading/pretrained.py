"""Models in the hub's folder layout, through timm or transformers. Both are slow to import, so each waits."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from whyood.errors import WhyoodError, first_line, join_first
from whyood.models.loading.dinov2 import load_dinov2, read_dinov2_preprocess
from whyood.models.loading.foreign_preprocess import from_timm
from whyood.models.loading.hub import OPEN_CLIP_WEIGHTS, PROCESSOR_FILES, WEIGHTS, fetch_part
from whyood.models.loading.image_processor import from_transformers
from whyood.models.loading.pooling import ImageEmbedding, Pooled, Unmasked
from whyood.models.preprocess import Preprocess


@dataclass(frozen=True)
class LoadedModel:
    """A module as its library made it, and what the library knows about it.

    `names` has all the names of each output, the one to show first; it is empty where none are known.
    `preprocess_fault` says why `preprocess` is None, where the model has preprocessing of its own that can't be used.
    """

    module: nn.Module
    preprocess: Preprocess | None = None
    names: tuple[tuple[str, ...], ...] = ()
    headless: bool = False
    preprocess_fault: str | None = None


def load_folder(folder: Path, name: str, *, retrained: bool = False) -> LoadedModel:
    """Load a model. A classifier keeps its own preprocessing, and a model with no head is given the whole frame."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config:
            return _load_timm(folder, name, retrained)
        if not retrained and (native := load_dinov2(folder, config)):
            loaded = LoadedModel(native, headless=True)
        else:
            loaded = _load_transformers(folder, config, retrained)
    except WhyoodError:
        raise
    except Exception as error:  # the two libraries raise many types
        raise WhyoodError(f"can't load {name} as an image model: {first_line(error)}") from error
    try:
        channels = config.get("num_channels", 3)
        return replace(loaded, preprocess=_read_preprocess(folder, name, channels, loaded.headless))
    except WhyoodError as error:  # it stops only those who need the model's own: not a monitor, which has saved one
        return replace(loaded, preprocess_fault=str(error))


def _load_timm(folder: Path, name: str, retrained: bool) -> LoadedModel:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    # The file is named, as timm would take a pickle beside it before OpenCLIP's.
    file = folder / (WEIGHTS if (folder / WEIGHTS).is_file() else OPEN_CLIP_WEIGHTS)
    source = {"source": "", "file": str(file), "custom_load": False}
    module = timm.create_model(f"local-dir:{folder}", pretrained=True, pretrained_cfg_overlay=source)
    config = module.pretrained_cfg
    preprocess = from_timm(config)
    if not module.num_classes or (not retrained and _ends_in_projection(module)):
        return LoadedModel(module, replace(preprocess, resize=None), headless=True)
    names = tuple((str(label),) for label in config.get("label_names") or ())
    if not names and (subset := infer_imagenet_subset(module)):
        info = ImageNetInfo(subset)
        names = tuple(
            (*info.index_to_description(number).split(", "), info.index_to_label_name(number))
            for number in range(info.num_classes())
        )
    mode, (height, width) = config.get("crop_mode") or "center", preprocess.size
    if mode == "border" or (mode == "center" and height != width):
        fault = f"the preprocessing of {name} can't be copied: it has crop_mode {mode} at {height} x {width} pixels"
        return LoadedModel(module, None, names, preprocess_fault=f"{fault}; the nearest settings are {preprocess}")
    return LoadedModel(module, preprocess, names)


def _ends_in_projection(module: Any) -> bool:
    """Tell whether a timm model's last layer makes CLIP's image embedding, which timm counts as classes."""
    import timm

    config = module.pretrained_cfg
    name = f"{config['architecture']}.{config.get('tag') or ''}"
    if config.get("label_names") or not re.search("clip|siglip|_pe_core", name) or "ft_in" in name:
        return False
    # A user's fine-tuned copy keeps the name, and has another width and a trained bias.
    if name in timm.list_pretrained() and timm.get_pretrained_cfg_value(name, "num_classes") == module.num_classes:
        return True
    bias = getattr(module.get_classifier(), "bias", None)
    return bias is None or not bias.any()


def _load_transformers(folder: Path, config: dict[str, Any], retrained: bool) -> LoadedModel:
    import transformers

    classifies = any("ImageClassification" in kind for kind in config.get("architectures") or ())
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    with quiet_transformers():
        model, report = kind.from_pretrained(
            folder,
            config=transformers.AutoConfig.for_model(**_drop_code_settings(config)),
            trust_remote_code=False,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
            dtype="float32",
        )
    compares_with_text = type(model.config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
    embeds = compares_with_text and hasattr(model, "get_image_features")
    if model.main_input_name != "pixel_values" and not embeds:
        raise ValueError(f"it takes {model.main_input_name}, and not pixel_values")
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its weights lack {join_first(missing, 2)}")
    if classifies:
        names = tuple(tuple(label.split(", ")) for _, label in sorted((model.config.id2label or {}).items()))
        return LoadedModel(model, None, () if ("LABEL_0",) in names[:1] else _add_wnids(names))
    if embeds:
        if not retrained:  # the user's weights are for the whole model
            model.text_model = None
        return LoadedModel(ImageEmbedding(model), headless=True)
    if report["missing_keys"]:
        model.pooler = None
    return LoadedModel(Unmasked(model) if model.config.model_type == "vit_mae" else Pooled(model), headless=True)


def _drop_code_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Drop what can name code or a kernel to download, at any depth: the configuration may come from a monitor."""
    return {
        key: _drop_code_settings(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if "implementation" not in key and key != "auto_map"
    }


def _read_preprocess(folder: Path, name: str, channels: int, whole_frame: bool) -> Preprocess | None:
    """The settings that do what the model's image processor does, or None if it has none."""
    if not fetch_part(name, folder, PROCESSOR_FILES):
        return None
    try:
        if whole_frame and channels == 3 and (plain := read_dinov2_preprocess(folder)):
            return plain
        return from_transformers(load_image_processor(folder), channels=channels, whole_frame=whole_frame)
    except Exception as error:  # transformers has no common error for files that it can't use
        raise WhyoodError(f"the preprocessing of {name} can't be copied: {first_line(error)}") from error


def load_image_processor(folder: Path) -> Any:
    """Load the image processor that a model's folder describes."""
    import transformers

    with quiet_transformers():
        return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def _add_wnids(names: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    if len(names) != 1000 or (names[0][0], names[-1][0]) != ("tench", "toilet tissue"):
        return names
    from timm.data import ImageNetInfo

    return tuple((*known, wnid) for known, wnid in zip(names, ImageNetInfo().label_names(), strict=True))


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' load reports and progress bars inside the block."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()

"""Models in the hub's folder layout, through timm or transformers. Both are slow to import, so each waits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from whyood.errors import WhyoodError, first_line, join_first
from whyood.models.loading.dinov2 import load_dinov2
from whyood.models.loading.foreign_preprocess import from_timm, from_transformers
from whyood.models.preprocess import Preprocess


@dataclass(frozen=True)
class LoadedModel:
    """A module as its library made it, and what the library knows about it.

    `names` has all the names of each output, the one to show first; it is empty where none are known.
    """

    module: nn.Module
    preprocess: Preprocess | None = None
    names: tuple[tuple[str, ...], ...] = ()
    headless: bool = False


def load_folder(folder: Path, name: str, *, retrained: bool = False) -> LoadedModel:
    """Load a model. A classifier keeps its own preprocessing, and a model with no head is given the whole frame."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if not retrained and (native := load_dinov2(folder, config)):
            loaded = LoadedModel(native, _read_preprocess(folder), headless=True)
        else:
            loaded = _load_timm(folder) if "architecture" in config else _load_transformers(folder, config)
    except WhyoodError:
        raise
    except Exception as error:  # the two libraries raise many types
        raise WhyoodError(f"can't load {name} as an image model: {first_line(error)}") from error
    if loaded.headless and loaded.preprocess:
        return replace(loaded, preprocess=replace(loaded.preprocess, resize=None))
    return loaded


def _load_timm(folder: Path) -> LoadedModel:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    config = module.pretrained_cfg
    names = tuple((str(label),) for label in config.get("label_names") or ())
    if not names and (subset := infer_imagenet_subset(module)):
        info = ImageNetInfo(subset)
        names = tuple(
            (*info.index_to_description(number).split(", "), info.index_to_label_name(number))
            for number in range(info.num_classes())
        )
    return LoadedModel(module, from_timm(config), names, headless=not module.num_classes)


def _load_transformers(folder: Path, config: dict[str, Any]) -> LoadedModel:
    import transformers

    classifies = any("ImageClassification" in kind for kind in config.get("architectures") or ())
    kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    # An attention implementation can name a kernel to download, and the configuration may come from a monitor.
    settings = {key: value for key, value in config.items() if "implementation" not in key and key != "auto_map"}
    with quiet_transformers():
        model, report = kind.from_pretrained(
            folder,
            config=transformers.AutoConfig.for_model(**settings),
            trust_remote_code=False,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
            dtype="float32",
        )
    if model.main_input_name != "pixel_values":
        raise ValueError(f"it takes {model.main_input_name}")
    if missing := [key for key in report["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its weights lack {join_first(missing, 2)}")
    preprocess = _read_preprocess(folder)
    if classifies:
        names = tuple(tuple(label.split(", ")) for _, label in sorted(model.config.id2label.items()))
        return LoadedModel(model, preprocess, () if names[0] == ("LABEL_0",) else _add_wnids(names))
    if report["missing_keys"]:
        model.pooler = None
    return LoadedModel(_Pooled(model), preprocess, headless=True)


def _read_preprocess(folder: Path) -> Preprocess | None:
    file = folder / "preprocessor_config.json"
    return from_transformers(json.loads(file.read_bytes())) if file.is_file() else None


def _add_wnids(names: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    if len(names) != 1000 or (names[0][0], names[-1][0]) != ("tench", "toilet tissue"):
        return names
    from timm.data import ImageNetInfo

    return tuple((*known, wnid) for known, wnid in zip(names, ImageNetInfo().label_names(), strict=True))


class _Pooled(nn.Module):
    """A transformers backbone's pooled output, or its class token where it has no trained pooler."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.model(inputs)
        pooled = output.get("pooler_output")
        return output.last_hidden_state[:, 0] if pooled is None else pooled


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

"""Loading an object detector by name, and getting the same one back from a monitor."""

import logging
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from whyood.errors import UsageError, WhyoodError, first_line, join_first
from whyood.models.loading.hub import PROCESSOR_FILES, fetch_model, fetch_part, read_model_files
from whyood.models.loading.pretrained import load_image_processor, quiet_transformers
from whyood.models.objects.base import FinderOrigin, ModelFinder
from whyood.models.objects.detr import DetrFinder
from whyood.models.objects.owl import OwlFinder
from whyood.models.objects.vocabulary import Vocabulary, load_coco_vocabulary
from whyood.models.runtime.fingerprints import hash_weights
from whyood.models.runtime.precision import PRECISIONS, format_dtype, is_native, pick_hardware
from whyood.specs import parse_settings

log = logging.getLogger(__name__)

_OWLS = ("owlvit", "owlv2")
# The mean change of a log score. Between bfloat16 and float32 it is 0.004 for OWL-ViT and 0.02 for DETR.
_TOLERANCE = 0.06


def open_model(
    spec: str, words: Vocabulary | None, device: str, precision: str, *, allow_int8: bool = True
) -> ModelFinder:
    """Load an object detector by its hub id or folder, with any settings. With `allow_int8`, "auto" may be int8."""
    name, settings = _parse_spec(spec)
    hardware, try_int8 = pick_hardware(device, precision), allow_int8 and precision == "auto"
    return _build_finder(name, *fetch_model(name), *hardware, words and words.names, try_int8=try_int8, **settings)


def restore_model(state: dict[str, Any], device: str, precision: str | None) -> ModelFinder:
    """Load the object detector that `state` describes, and check it against its saved outputs."""
    name = state["model"]
    settings = {key: state[key] for key in ("side", "threshold", "queries") if key in state}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for file, content in (state["files"] or {}).items():
            Path(scratch, Path(file).name).write_bytes(content)
        folder, revision = (Path(scratch), None) if state["files"] else fetch_model(name, state["revision"])
        hardware = pick_hardware(device, precision or "auto", PRECISIONS[state["precision"]])
        finder = _build_finder(name, folder, revision, *hardware, state["vocabulary"], **settings)
    if finder.origin.digest != state["digest"]:
        raise WhyoodError(f"the weights of {name} are not those that this monitor was fitted with")
    gap = float((finder.fingerprint() - state["fingerprint"]).abs().mean())
    if not gap <= _TOLERANCE:
        raise WhyoodError(
            f"{name} gives other outputs here than when this monitor was fitted (by {gap:.2g}), so its threshold "
            f"doesn't hold: use the precision {state['precision']}, or fit again"
        )
    finder._state = state
    return finder


def _parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    match = re.fullmatch(r"(.*):([^:/\\]*=[^:/\\]*)", spec)
    if not match:
        return spec, {}
    typed = parse_settings(match[2], ("side", "threshold"), "the object model")
    rule = "the object model's side must be a whole number from 32 to 2048, and its threshold between 0 and 1"
    try:
        settings = {key: (int if key == "side" else float)(value) for key, value in typed.items()}
    except ValueError as error:
        raise UsageError(rule) from error
    if not (32 <= settings.get("side", 32) <= 2048 and 0 < settings.get("threshold", 0.5) < 1):
        raise UsageError(rule)
    return match[1], settings


def _build_finder(
    name: str,
    folder: Path,
    revision: str | None,
    device: torch.device,
    dtype: torch.dtype,
    names: tuple[str, ...] | None,
    try_int8: bool = False,
    **settings: Any,
) -> ModelFinder:
    try:
        model = _load_model(folder)
        if not fetch_part(name, folder, PROCESSOR_FILES):
            raise WhyoodError(f"the model {name} lacks preprocessor_config.json, which says how its inputs are made")
        processor = load_image_processor(folder)
        # The names are saved encoded, so the tokenizer is not.
        origin = FinderOrigin(
            name, revision, hash_weights(model), folder, None if revision else read_model_files(folder)
        )
        if model.config.model_type in _OWLS:
            names = names or load_coco_vocabulary().names
            return OwlFinder(model, processor, origin, device, dtype, names, try_int8=try_int8, **settings)
    except WhyoodError:
        raise
    except Exception as error:  # transformers has no common error for files that it can't use
        raise WhyoodError(f"can't load {name} as an object detector: {first_line(error)}") from error
    if dtype == torch.int8 or not is_native(dtype, device):
        log.info("%s runs in float32: %s doesn't suit it on this machine.", name, format_dtype(dtype))
        dtype = torch.float32
    return DetrFinder(model, processor, origin, device, dtype, names, **settings)


def _load_model(folder: Path) -> Any:
    with quiet_transformers():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.model_type in _OWLS:
            kind = transformers.AutoModelForZeroShotObjectDetection
        elif type(config) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            kind = transformers.AutoModelForObjectDetection
        else:
            raise ValueError(f"it is a {config.model_type} model, and not OWL-ViT, OWLv2, or DETR or a relative")
        model, report = kind.from_pretrained(
            folder, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {join_first(sorted(report['missing_keys']))}")
    return model.eval().requires_grad_(False)

"""Getting a model's files from the Hugging Face hub."""

from pathlib import Path

import huggingface_hub

from whyood.errors import WhyoodError, first_line

WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")
# Never code or pickles.
_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "vocab.*", "merges.txt", *WEIGHT_FILES]


def fetch_model(model: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder that holds `model`, and its hub revision, which is None for a local folder.

    A cached copy is used without asking the hub.
    """
    if Path(model).is_dir():
        folder, revision = Path(model), None
    else:
        folder = _find_cached(model, revision) or _download(model, revision)
        revision = folder.name
    if not _is_complete(folder):
        raise WhyoodError(f"the model {model} needs config.json and model.safetensors, and lacks one")
    return folder, revision


def read_model_files(folder: Path) -> dict[str, bytes]:
    """The configuration and weights of a local model, by file name, for a monitor to carry."""
    patterns = ("*config.json", *WEIGHT_FILES)
    return {path.name: path.read_bytes() for pattern in patterns for path in sorted(folder.glob(pattern))}


def _is_complete(folder: Path) -> bool:
    shards = sorted(folder.glob("model-*-of-*.safetensors"))
    sharded = bool(shards) and shards[0].stem.endswith(f"-of-{len(shards):05d}")
    return (folder / "config.json").is_file() and (sharded or (folder / "model.safetensors").is_file())


def _find_cached(model: str, revision: str | None) -> Path | None:
    config = huggingface_hub.try_to_load_from_cache(_check_hub_id(model), "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) and _is_complete(Path(config).parent) else None


def _check_hub_id(model: str) -> str:
    try:
        huggingface_hub.utils.validate_repo_id(model)
    except ValueError as error:
        raise WhyoodError(f"the model {model!r} is neither a folder nor a hub id (owner/name)") from error
    return model


def _download(model: str, revision: str | None) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(model, revision=revision, allow_patterns=_FILES, etag_timeout=15))
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        raise WhyoodError(
            f"the model {model!r} is not a folder, is not cached, and can't be downloaded: check its name "
            f"and the network ({first_line(error)})"
        ) from error

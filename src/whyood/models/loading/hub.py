"""Getting a model's files from the Hugging Face hub."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id

from whyood.errors import WhyoodError, first_line, join_first
from whyood.io.atomic import expand_home
from whyood.process_settings import TemporarySetting

# The ways in which each part may be stored, the usual one first.
FileSets = Sequence[Sequence[str]]
PROCESSOR_FILES: FileSets = [["preprocessor_config.json"], ["processor_config.json"]]
TOKENIZER_FILES: FileSets = [["vocab.json", "merges.txt"], ["tokenizer.json"]]

WEIGHTS = "model.safetensors"
OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
_INDEX = "model.safetensors.index.json"
# Never code or pickles.
_SMALL_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "vocab.*", "merges.txt"]
_TIMEOUT = 15
# HF_HUB_ETAG_TIMEOUT overrides ours, and the hub's client fails on one of over 24 days, as people set for "never".
_usable_timeout = TemporarySetting(constants, "HF_HUB_ETAG_TIMEOUT", partial(min, 86_400))


def fetch_model(model: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder that holds the configuration and weights of `model`, and its hub revision, or None if it is local.

    A cached copy that has those is used without asking the hub, and one that lacks some is completed.
    """
    folder = expand_home(model)
    if folder.is_dir():
        revision = None
    else:
        folder = _fetch_snapshot(_check_hub_id(model), revision)
        revision = folder.name
    missing = _list_missing(folder)
    if missing == [WEIGHTS]:
        raise WhyoodError(
            f"the model {model} has no {WEIGHTS}, and other formats are not read: load it with its own library, "
            "save it to a folder as safetensors, and give that folder"
        )
    if missing:
        raise WhyoodError(f"the model {model} lacks {join_first(missing)}")
    return folder, revision


def fetch_part(model: str, folder: Path, choices: FileSets) -> bool:
    """Tell whether `folder` has one of these sets of files, after downloading it if the folder is in the hub's cache.

    Raises:
        WhyoodError: The hub may have the files, and they can't be downloaded.
    """

    def is_there() -> bool:
        return any(all((folder / name).is_file() for name in names) for names in choices)

    if is_there() or folder.parts[-3:-1] != (f"models--{model.replace('/', '--')}", "snapshots"):
        return is_there()
    # The cache also remembers the files that the hub doesn't have.
    unknown = [
        name
        for names in choices
        for name in names
        if huggingface_hub.try_to_load_from_cache(model, name, revision=folder.name) is None
    ]
    if unknown:
        with _explain_failure(model, [name for name in choices[0] if name in unknown] or unknown):
            _list_hub_files(model, folder.name)
            for name in unknown:
                with suppress(errors.RemoteEntryNotFoundError):
                    if not is_there():
                        huggingface_hub.hf_hub_download(model, name, revision=folder.name, etag_timeout=_TIMEOUT)
    return is_there()


def read_model_files(folder: Path) -> dict[str, bytes]:
    """The configuration and weights of a local model, by file name, for a monitor to carry."""
    patterns = ("*config.json", *_choose_weights(os.listdir(folder)))  # noqa: PTH208
    return {path.name: path.read_bytes() for pattern in patterns for path in sorted(folder.glob(pattern))}


def _choose_weights(names: Sequence[str]) -> list[str]:
    """The patterns of the weight files to use, of a model with these files."""
    if OPEN_CLIP_WEIGHTS in names and not {WEIGHTS, _INDEX} & set(names):
        return [OPEN_CLIP_WEIGHTS]
    return ["model*.safetensors", _INDEX]


def _list_missing(folder: Path) -> list[str]:
    """The files of the configuration and weights that are not in `folder`."""
    if (folder / WEIGHTS).is_file():
        weights = []
    elif (folder / _INDEX).is_file():
        weights = _list_shards(folder / _INDEX)
    elif any(folder.glob("model-*-of-*.safetensors")):
        weights = [_INDEX]
    else:
        weights = [] if _has_timm_clip_weights(folder) else [WEIGHTS]
    return [name for name in ("config.json", *weights) if not (folder / name).is_file()]


def _has_timm_clip_weights(folder: Path) -> bool:
    """Whether the weights are in OpenCLIP's file, which timm reads and transformers doesn't."""
    config = folder / "config.json"
    return (folder / OPEN_CLIP_WEIGHTS).is_file() and config.is_file() and b'"architecture"' in config.read_bytes()


def _list_shards(index: Path) -> list[str]:
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WhyoodError(f"{index} is damaged: it doesn't list the model's weight files") from error


def _check_hub_id(model: str) -> str:
    try:
        validate_repo_id(model)
    except ValueError as error:
        raise WhyoodError(f"the model {model!r} is neither a folder nor a hub id (owner/name)") from error
    return model


def _fetch_snapshot(model: str, revision: str | None) -> Path:
    config = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
    missing = []
    if isinstance(config, str) and not (missing := _list_missing(Path(config).parent)):
        return Path(config).parent
    with _explain_failure(model, missing):
        patterns = [*_SMALL_FILES, *_choose_weights(_list_hub_files(model, revision))]
        return Path(
            huggingface_hub.snapshot_download(model, revision=revision, allow_patterns=patterns, etag_timeout=_TIMEOUT)
        )


def _list_hub_files(model: str, revision: str | None) -> list[str]:
    """Ask the hub for a model's files. This fails at once and with the cause, where a download retries or hides it."""
    info = huggingface_hub.model_info(model, revision=revision, timeout=_TIMEOUT)
    return [file.rfilename for file in info.siblings or ()]


@contextmanager
def _explain_failure(model: str, missing: Sequence[str]) -> Iterator[None]:
    """Turn a failed download into an error that says what the cache lacks, why it failed, and what to do."""
    try:
        with _usable_timeout:
            yield
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        state = "is not a folder, is not cached, and can't be downloaded"
        if missing:
            state = f"is only partly downloaded, and the rest ({join_first(missing)}) can't be fetched"
        raise WhyoodError(f"the model {model!r} {state}: {_describe_cause(model, error)}") from error


def _describe_cause(model: str, error: BaseException) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "the hub is switched off by HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE; unset that for one run"
    if isinstance(error, errors.GatedRepoError):
        page = f"{constants.ENDPOINT}/{model}"
        if status == 403:
            return f"it is gated, and your account has no access yet; ask for it at {page}"
        return f"it is gated; ask for access at {page}, then {log_in}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"it is private or doesn't exist; check its name, or {log_in}, for an account that may read it"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub no longer has the revision that is needed; copy it from a cache that has, or fit again"
    if status == 401:
        return f"the hub doesn't accept your token; {log_in}"
    if status == 403:
        return f"the hub forbids it; check that your token may read this model ({first_line(error)})"
    if status is not None:
        return f"the hub answers with status {status} ({first_line(error)})"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return f"the cache can't be written; HF_HOME moves it ({first_line(error)})"
    return f"check the network ({first_line(error)})"

"""Published models in their converted form, kept beside their downloads so that each is converted once."""

import hashlib
import logging
from pathlib import Path

from whyood.errors import WhyoodError
from whyood.io.atomic import atomic_write, expand_home

log = logging.getLogger(__name__)

# Raise this when a model would be converted differently, so that older files are not read.
_VERSION = 1


def get_converted_folder() -> Path:
    """Return the folder of the converted models: where the hub's cache keeps what libraries make of its files."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return expand_home(HF_ASSETS_CACHE) / "whyood"


def list_converted() -> list[Path]:
    """List the files of the converted models."""
    return sorted(get_converted_folder().glob("*.onnx"))


def clear_converted() -> None:
    """Delete the converted models."""
    try:
        for file in list_converted():
            file.unlink(missing_ok=True)
    except OSError as error:
        raise WhyoodError(f"can't delete {error.filename}: {error.strerror}") from error


def read_converted(key: object) -> bytes | None:
    """Return the model that was kept under `key`, or None if it is missing or damaged."""
    for file in get_converted_folder().glob(f"{_hash(repr((_VERSION, key)).encode())}-*.onnx"):
        try:
            content = file.read_bytes()
        except OSError:
            continue
        if file == _name_file(key, content):
            return content
    return None


def keep_converted(key: object, content: bytes) -> bool:
    """Keep a model under `key`, and tell whether that could be done."""
    try:
        with atomic_write(_name_file(key, content)) as stream:
            stream.write(content)
    except WhyoodError as error:
        log.warning("The model will be converted again next time: %s. HF_ASSETS_CACHE names another folder.", error)
        return False
    return True


def _name_file(key: object, content: bytes) -> Path:
    return get_converted_folder() / f"{_hash(repr((_VERSION, key)).encode())}-{_hash(content)}.onnx"


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]

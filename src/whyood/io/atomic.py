"""Writing files so that a failure never harms what was there."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from whyood.errors import WhyoodError

StrPath = str | os.PathLike[str]


def expand_home(path: StrPath) -> Path:
    """Turn a user's path into a `Path`, with a leading ~ as their home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on a file whose name starts with ~)


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has ended well."""
    file = expand_home(path)
    try:
        is_device = file.is_char_device() or file.is_fifo()  # which a rename would replace
        with file.open("wb") if is_device else _replace_on_success(Path(os.path.realpath(file))) as stream:
            yield stream
    except OSError as error:
        raise WhyoodError(f"can't write {path}: {error.strerror or error}") from error


@contextmanager
def _replace_on_success(target: Path) -> Iterator[BinaryIO]:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".whyood-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as stream:
            if target.is_file():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()

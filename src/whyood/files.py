"""Writing files so that a failure never harms what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from whyood.errors import WhyoodError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has ended well."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # a rename would replace the device itself
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".whyood-{secrets.token_hex(6)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as stream:
            if target.is_file():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        raise WhyoodError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        if partial.exists():
            partial.unlink()

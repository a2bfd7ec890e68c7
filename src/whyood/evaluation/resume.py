"""Keeping the finished steps of a long run, so that running it again goes on where it stopped."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from whyood.archive import read_archive, write_archive
from whyood.errors import ImageError, WhyoodError
from whyood.images import Images, Source, open_source
from whyood.images.decoding.decode import decode, hash_pixels
from whyood.io.atomic import StrPath, expand_home

log = logging.getLogger(__name__)


class Checkpoints:
    """Results in `folder`, filed under a hash of all that they depend on: other settings never find them.

    Without a folder nothing is kept.
    """

    def __init__(self, folder: StrPath | None, *settings: Any) -> None:
        self.folder = None if folder is None else expand_home(folder)
        self._key = "" if folder is None else hash_settings(version("whyood"), *settings)

    def extend(self, *settings: Any) -> Checkpoints:
        """Return checkpoints that depend on these settings as well."""
        return Checkpoints(self.folder, self._key, *settings)

    def load(self, name: str) -> Any:
        """What was saved as `name`, or None."""
        if self.folder is None or not self._path(name).exists():
            return None
        try:
            return read_archive(self._path(name), "step")
        except WhyoodError as error:
            log.warning("Doing a step again: %s", error)
            return None

    def save(self, name: str, tree: Any) -> None:
        """Keep a tree as `name`."""
        if self.folder is not None:
            write_archive(self._path(name), "step", tree)

    def load_or_compute(self, name: str, compute: Callable[[], Any]) -> Any:
        """The tree that `compute` gives, now or in an earlier run."""
        tree = self.load(name)
        if tree is None:
            tree = compute()
            self.save(name, tree)
        return tree

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{name}-{self._key}.step"


def open_repeatable(images: Images, **how: Any) -> Source:
    """As `open_source`, for reading many times: a generator or a DataLoader, which may shuffle, is kept in memory."""
    source = open_source(images, **how)
    return (
        Source.of(source.name, list(source)) if isinstance(images, Iterator | DataLoader | IterableDataset) else source
    )


def hash_settings(*values: Any) -> str:
    """A hash of settings and data. A file counts by its name, size and time of change; a model by its weights."""
    hashed = hashlib.sha256()
    for part in _serialise(values):
        hashed.update(len(part).to_bytes(8) + part)
    return hashed.hexdigest()[:20]


def _serialise(value: Any) -> Iterator[bytes]:
    yield type(value).__name__.encode()
    if isinstance(value, nn.Module):
        value = [repr(value), value.state_dict()]
    elif isinstance(value, dict):
        value = list(value.items())
    elif is_dataclass(value) and not isinstance(value, Source):
        value = [getattr(value, item.name) for item in fields(value)]
    elif isinstance(value, Tensor):
        value = value.double().numpy(force=True)

    if isinstance(value, list | tuple | Source):
        for item in value:
            yield from _serialise(item)
        yield b"end"
    elif isinstance(value, np.ndarray):
        yield repr(value.shape).encode() + value.tobytes()
    elif isinstance(value, Image.Image):
        with suppress(ImageError):  # it gets its error row when it is read
            yield repr(hash_pixels(decode(value).image)).encode()
    elif isinstance(value, os.PathLike):
        path = Path(value)
        files = sorted(path.iterdir()) if path.is_dir() else [path] if path.exists() else []
        yield repr((path, [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)])).encode()
    else:
        yield value if isinstance(value, bytes) else repr(value).encode()

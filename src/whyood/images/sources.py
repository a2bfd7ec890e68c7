"""Telling what kind of source a user has given."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from whyood.errors import UsageError, WhyoodError
from whyood.images.decode import SUFFIXES
from whyood.images.folder import open_folder
from whyood.images.lmdb import is_lmdb, open_lmdb
from whyood.images.memory import open_memory
from whyood.images.npz import open_npz
from whyood.images.parquet import open_parquet
from whyood.images.sample import Preprocessed, Sample, Source

Images: TypeAlias = Any
"""A folder, file, PIL image, array, Dataset or DataLoader, or a list of them. See docs/images.md."""

Column: TypeAlias = str | Sequence[Any] | np.ndarray | torch.Tensor
"""A word that says where labels or groups are found, or one value for each image."""

_CONTAINERS: dict[str, Callable[[Path, str | None], Source]] = {".parquet": open_parquet, ".npz": open_npz}


def open_source(
    images: Images, *, labels: Column | None = "auto", groups: Column | None = None, preprocessed: bool | None = None
) -> Source:
    """Open `images` without decoding any.

    `labels` is "auto" for the source's own, "none", or a list. `groups` is "folder", a column's name, or a list.
    `preprocessed` says what float arrays hold: model inputs if true, values from 0 to 1 if false. While it is
    None they are refused.
    """
    if isinstance(labels, str) and labels.lower() not in ("auto", "none"):
        raise UsageError(f"labels must be auto or none, not {labels!r}")
    if not (groups is None or isinstance(groups, str)):
        return _with_values(open_source(images, labels=labels, preprocessed=preprocessed), "group", groups)
    if not (isinstance(labels, str) and labels.lower() == "auto"):
        listed = None if isinstance(labels, str) else labels
        return _with_values(open_source(images, groups=groups, preprocessed=preprocessed), "label", listed)
    if isinstance(images, Source):
        source = images
    elif isinstance(images, str | os.PathLike):
        source = _open_paths([images], groups)
    elif isinstance(images, list | tuple) and images and all(isinstance(i, str | os.PathLike) for i in images):
        source = _open_paths(images, groups)
    elif groups:
        raise UsageError("images in memory have no folders or columns: give groups as a list")
    else:
        source = open_memory(images)

    def samples() -> Iterator[Sample]:
        for sample in source:
            is_array = isinstance(sample.data, np.ndarray | torch.Tensor)
            yield replace(sample, data=_settle(sample.data, preprocessed)) if is_array else sample

    return replace(source, samples=samples)


def _with_values(source: Source, name: str, column: Any) -> Source:
    """Set each sample's label or group from `column`, or clear it with None."""
    values = None if column is None else [str(value) for value in getattr(column, "tolist", lambda: column)()]

    def mismatch() -> UsageError:
        return UsageError(f"there are {len(values or ()):,} {name}s, and {source.name} has another number of images")

    def samples() -> Iterator[Sample]:
        count = 0
        for count, sample in enumerate(source, 1):
            if values is not None and count > len(values):
                raise mismatch()
            yield replace(sample, **{name: values and values[count - 1]})  # type: ignore[arg-type]
        if values is not None and count < len(values):
            raise mismatch()

    if values is not None and source.total not in (None, len(values)):
        raise mismatch()
    return replace(source, samples=samples)


def _open_paths(names: Sequence[str | os.PathLike[str]], groups: str | None) -> Source:
    parts = [_open_path(Path(name), groups, alone=len(names) == 1) for name in names]
    return Source(
        parts[0].name + (f" and {len(parts) - 1} more" if len(parts) > 1 else ""),
        lambda: chain.from_iterable(parts),
        sum(part.total or 0 for part in parts),
        [name for part in parts for name in part.skipped],
    )


def _open_path(path: Path, groups: str | None, *, alone: bool) -> Source:
    suffix = path.suffix.lower()
    if is_lmdb(path):
        return open_lmdb(path, groups)
    if path.is_dir():
        return open_folder(path, groups)
    # One of many image files that has gone missing gets an error row; anything else is a slip of the hand.
    if not path.exists() and (alone or suffix not in SUFFIXES):
        raise WhyoodError(f"there is no file or folder {path}")
    if suffix in _CONTAINERS:
        return _CONTAINERS[suffix](path, groups)
    if groups not in (None, "folder"):
        raise WhyoodError(f"{path} has no column {groups!r}: use --groups folder")
    return Source.of(str(path), [Sample(str(path), path, None, str(path.parent) if groups else None)])


def _settle(array: np.ndarray | torch.Tensor, preprocessed: bool | None) -> np.ndarray | Preprocessed:
    """Decide what the numbers in an array mean. It is copied: a generator may fill the same one again."""
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if array.dtype.kind != "f":
        return array.copy()
    if preprocessed is None:
        raise UsageError(
            "float images are ambiguous: give 8-bit images, or from Python pass preprocessed=True if they "
            "are resized and normalised for the model, or preprocessed=False if they run from 0 to 1"
        )
    if preprocessed:
        return Preprocessed(torch.tensor(np.ascontiguousarray(array), dtype=torch.float32))
    if (array < -1e-3).any() or (array > 1 + 1e-3).any():
        raise UsageError(
            f"with preprocessed=False float images must run from 0 to 1, but one runs from "
            f"{array.min():.3g} to {array.max():.3g}"
        )
    return array.clip(0, 1)

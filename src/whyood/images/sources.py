"""Telling what kind of source a user has given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch.utils.data import Dataset

from whyood.errors import UsageError
from whyood.images.readers.columns import as_text
from whyood.images.readers.dispatch import open_paths
from whyood.images.readers.memory import open_memory
from whyood.images.sample import FitLimits, Preprocessed, Sample, Source
from whyood.io.atomic import StrPath

type Images = StrPath | bytes | Image.Image | np.ndarray | torch.Tensor | Dataset[Any] | Iterable[Any] | pa.Table
"""A folder, file, URL, PIL image, array, Dataset or DataLoader, or a list or table of them."""

type Column = str | Sequence[Any] | np.ndarray | torch.Tensor
"""A word that says where labels or groups are found, or one value for each image."""

STRETCHES = "stretches"
"""The word for groups that are cut from recordings once the images have been read."""


def open_source(
    images: Images, *, labels: Column | None = "auto", groups: Column | None = None, preprocessed: bool | None = None
) -> Source:
    """Open `images` without decoding any.

    `labels` is "auto" for the source's own, "none", or a list. `groups` is "folder", a column's name, "none",
    or a list. `preprocessed` says what float arrays hold: model inputs if true, values from 0 to 1 if false.
    While it is None they are refused.
    """
    if isinstance(labels, str) and labels.lower() not in ("auto", "none"):
        raise UsageError(f"labels must be auto or none, not {labels!r}")
    if not (groups is None or isinstance(groups, str)):
        return _set_column(open_source(images, labels=labels, preprocessed=preprocessed), "group", groups)
    groups = "none" if groups == STRETCHES else groups
    if not (isinstance(labels, str) and labels.lower() == "auto"):
        listed = None if isinstance(labels, str) else labels
        return _set_column(open_source(images, groups=groups, preprocessed=preprocessed), "label", listed)
    if isinstance(images, Source):
        return images
    if isinstance(images, str | os.PathLike):
        source = open_paths([images], groups)
    elif isinstance(images, list | tuple) and images and all(isinstance(i, str | os.PathLike) for i in images):
        source = open_paths(images, groups)
    else:
        source = open_memory(images, groups)

    def samples() -> Iterator[Sample]:
        for sample in source:
            is_array = isinstance(sample.data, np.ndarray | torch.Tensor)
            yield replace(sample, data=_interpret_array(sample.data, preprocessed)) if is_array else sample

    return replace(source, samples=samples)


def _set_column(source: Source, name: str, column: Any) -> Source:
    """Set each sample's label or group from `column`, or clear it with None."""
    values = None if column is None else [as_text(value) for value in getattr(column, "tolist", lambda: column)()]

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
    if name == "label":  # what was wrong with the source's own labels no longer matters
        return replace(source, samples=samples, find_limits=lambda: FitLimits(source.find_limits().refusal))
    return replace(source, samples=samples)


def _interpret_array(array: np.ndarray | torch.Tensor, preprocessed: bool | None) -> np.ndarray | Preprocessed:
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
    return np.rint(array.clip(0, 1) * np.float32(255)).astype(np.uint8) if np.isfinite(array).all() else array.copy()

"""Images that the caller holds: PIL images, arrays, tensors, Datasets, DataLoaders, tables and lists of them."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, default_collate

from whyood.errors import ImageError, UsageError, join_first
from whyood.images.decoding.formats import FORMATS, check_pixels
from whyood.images.locations import describe_cause
from whyood.images.readers.columns import IMAGES, LABELS, Columns, as_text, find_column
from whyood.images.readers.parquet import read_class_names
from whyood.images.readers.stacks import are_channels, is_image_shape
from whyood.images.sample import Sample, Source


def open_memory(images: Any, groups: str | None = None) -> Source:
    """Open images in memory. One without a path is named by position, as `[17]`. `groups` is "folder" or a column."""
    loader = images if isinstance(images, DataLoader) else None
    classes = _read_class_names(images if loader is None else loader.dataset)
    name, images = f"the {type(images).__name__}", _make_iterable(images)
    unread = [images] if isinstance(images, Iterator) else None

    @lru_cache(4)
    def columns_of(keys: tuple[Any, ...]) -> Columns:
        return Columns.of(keys, name, groups)

    def samples() -> Iterator[Sample]:
        if unread == []:
            raise UsageError(f"{name} has been read already: give a list")
        batched = loader is not None and loader.batch_sampler is not None
        for number, item in enumerate(
            _unbatch(images) if batched else _iterate_items(unread.pop() if unread else images)
        ):
            row = _as_row(item)
            sample = item if isinstance(item, Sample) else None
            yield sample or _make_sample(columns_of(tuple(row)), row, number, classes, isinstance(images, Sequence))

    return Source(name, samples, len(images) if isinstance(images, Sized) and loader is None else None)


def _make_iterable(images: Any) -> Any:
    """Something that yields one item an image."""
    hugging_face = sys.modules.get("datasets")
    if isinstance(images, Mapping) and any(_is_dataset(part, hugging_face) for part in images.values()):
        raise UsageError(f"choose one of the splits {join_first(images)}, as in data[{next(iter(images))!r}]")
    if _is_dataset(images, hugging_face):
        return _turn_off_decoding(images, hugging_face)
    if type(images).__name__ == "DataFrame" and hasattr(images, "itertuples"):
        return images.astype(object).where(images.notna(), None).to_dict("records")
    if isinstance(images, pa.Table):
        return images.to_pylist()
    if _may_have_channels_first(images):
        planes = images.numpy(force=True) if isinstance(images, Tensor) else images
        return [images] if are_channels(planes, f"the {type(images).__name__}", default=len(planes) == 3) else images
    if _is_one_image(images) or isinstance(images, Mapping):
        return [images]
    if not isinstance(images, Iterable | Dataset):
        raise UsageError(f"can't read images from a {type(images).__name__}")
    return images


def _is_dataset(value: Any, hugging_face: Any) -> bool:
    return isinstance(value, tuple(getattr(hugging_face, kind, ()) for kind in ("Dataset", "IterableDataset")))


def _turn_off_decoding(dataset: Any, hugging_face: Any) -> Any:
    """Make a Hugging Face dataset give its files undecoded, unless the caller has set a transform."""
    if getattr(dataset, "format", {}).get("type") == "custom":
        return dataset
    columns = [name for name, kind in (dataset.features or {}).items() if isinstance(kind, hugging_face.Image)]
    for name in columns:
        dataset = dataset.with_format(None).cast_column(name, hugging_face.Image(decode=False))
    if len(columns) == 1 and find_column(dataset.features, IMAGES) is None:
        return dataset.rename_column(columns[0], IMAGES[0])
    return dataset


def _may_have_channels_first(images: Any) -> bool:
    """Tell whether the first axis of an array of integers may count either channels or grey images."""
    if not isinstance(images, np.ndarray | Tensor) or images.ndim != 3 or is_image_shape(images.shape):
        return False
    if isinstance(images, Tensor):  # torchvision reads a PNG with alpha as four planes
        return len(images) in (3, 4) and not images.is_floating_point()
    return len(images) == 3 and images.dtype.kind in "iu"


def _is_one_image(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        return is_image_shape(value.shape) or (value.ndim == 3 and len(value) == 3)
    return isinstance(value, Image.Image | bytes)


def _iterate_items(images: Any) -> Iterable[Any]:
    if isinstance(images, Dataset) and not isinstance(images, IterableDataset) and isinstance(images, Sized):
        return (_read_item(images, index) for index in range(len(images)))
    return images


def _read_item(dataset: Any, index: int) -> Any:
    """Read one item of a Dataset. Where an ImageFolder would only load a file, the file itself is given."""
    while type(dataset) is Subset:
        dataset, index = dataset.dataset, int(dataset.indices[index])
    file = dataset.samples[index] if type(dataset).__name__ == "ImageFolder" and hasattr(dataset, "loader") else None
    if file and not (dataset.transform or dataset.target_transform) and dataset.loader.__name__ == "default_loader":
        return file
    try:
        item = dataset[index]
    except OSError as error:  # a damaged or missing file
        item = (ImageError(describe_cause(error)), None)
    return Sample(file[0], item[0], as_text(item[1], dataset.classes)) if file else item


def _unbatch(loader: DataLoader) -> Iterator[Any]:
    for batch in loader:
        if isinstance(batch, Mapping):
            columns = {key: column for key, column in batch.items() if not isinstance(column, Mapping)}
            if (image := find_column(batch, IMAGES)) not in (None, *columns):  # a struct of bytes and paths
                columns[image] = batch[image]["bytes"]
            yield from (dict(zip(columns, row, strict=True)) for row in zip(*_align_columns(columns), strict=True))
        elif _is_in_columns(batch, default=loader.collate_fn is default_collate):
            yield from zip(*_align_columns(dict(enumerate(batch[:2]))), strict=True)
        else:
            yield from batch


def _align_columns(columns: dict[Any, Any]) -> list[Any]:
    """Each column that has a value for every image, and blanks in place of any other."""
    count = len(columns[find_column(columns, IMAGES) or next(iter(columns))])
    fits = [isinstance(column, Sized) and not isinstance(column, Mapping) for column in columns.values()]
    return [c if fit and len(c) == count else [None] * count for c, fit in zip(columns.values(), fits, strict=True)]


def _is_in_columns(batch: Any, *, default: bool) -> bool:
    """Whether a batch is (images, labels), and not a list of items."""
    if not isinstance(batch, list | tuple):
        return False
    first = batch[0]
    if default:
        return not isinstance(first, str | bytes)
    if isinstance(first, np.ndarray | Tensor):
        return first.ndim == 4 or (len(batch) == 2 and np.ndim(batch[1]) == 1)
    if isinstance(batch, list) and isinstance(first, tuple):  # pairs, unless the second starts with no image
        return len(batch) == 2 and _is_one_image(first[0]) and not _is_one_image(batch[1][0])
    return isinstance(first, list | tuple)


def _as_row(item: Any) -> Mapping[Any, Any]:
    """Make a row from `image`, `(image, label, ...)` or a mapping, which may be Hugging Face's struct itself."""
    if isinstance(item, Mapping):
        return {"image": item} if "bytes" in item else item
    if isinstance(item, tuple | list) and item:
        return dict(zip(("image", "label"), item, strict=False))
    return {"image": os.fspath(item) if isinstance(item, os.PathLike) else item}


def _read_class_names(dataset: Any) -> Sequence[str]:
    """Read the class names from torchvision's `classes`, also through a Subset, or from a Hugging Face ClassLabel."""
    if isinstance(dataset, pa.Table):
        return read_class_names(dataset.schema, find_column(dataset.column_names, LABELS))
    while not hasattr(dataset, "classes") and isinstance(dataset, Subset):
        dataset = dataset.dataset
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        return list(getattr(features.get(find_column(features, LABELS)), "names", ()))
    classes = getattr(dataset, "classes", ()) if isinstance(dataset, Dataset) else ()
    return list(classes) if isinstance(classes, Iterable) else ()


def _make_sample(columns: Columns, row: Mapping[Any, Any], number: int, classes: Sequence[str], held: bool) -> Sample:
    file = getattr(row[columns.image], "filename", None)
    sample = columns.sample(row, file if file and isinstance(file, str) else f"[{number}]", Path(), classes)
    if isinstance(sample.data, Image.Image):
        sample.data = _detach_image(sample.data, held)
    return sample


def _detach_image(image: Any, held: bool) -> Any:
    """Copy an image that a generator may close, or move to another frame, before it is decoded."""
    try:
        unloaded = getattr(image, "tile", None) and image.format in (*FORMATS, "MPO") and not image.tell()
        if held and unloaded and isinstance(image.filename, str) and Path(image.filename).is_file():
            return Path(image.filename)
        check_pixels(*image.size)
        return image.copy()
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        return ImageError(describe_cause(error))

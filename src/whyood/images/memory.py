"""Images that the caller holds: PIL images, arrays, tensors, Datasets, DataLoaders and lists of them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from whyood.errors import UsageError
from whyood.images.sample import Sample, Source

_IMAGE_KEYS = ("image", "img", "pixel_values")


def open_memory(images: Any) -> Source:
    """Inputs without a path are named by their position, as in `[17]`."""
    if _is_one_image(images):
        images = [images]
    if not isinstance(images, Iterable | Dataset):
        raise UsageError(f"can't read images from a {type(images).__name__}")
    loader = images if isinstance(images, DataLoader) else None
    dataset = images if loader is None else loader.dataset
    names = _class_names(dataset)

    def samples() -> Iterator[Sample]:
        batched = loader is not None and loader.batch_sampler is not None
        for number, (data, label) in enumerate(_unbatch(images) if batched else map(_split, _items(images))):
            yield _sample(number, data, label, names)

    total = len(images) if isinstance(images, Sized) and loader is None else None
    return Source(f"the {type(images).__name__}", samples, total)


def _is_one_image(value: Any) -> bool:
    if isinstance(value, np.ndarray | Tensor):
        # Three axes are one image where one end looks like channels, and else a stack of grey images.
        return value.ndim == 2 or (value.ndim == 3 and (value.shape[-1] in (1, 3, 4) or value.shape[0] == 3))
    return isinstance(value, Image.Image | bytes)


def _items(images: Any) -> Iterable[Any]:
    if isinstance(images, Dataset) and not isinstance(images, IterableDataset) and isinstance(images, Sized):
        return (images[index] for index in range(len(images)))
    return images


def _unbatch(loader: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for batch in loader:
        data, labels = _split(batch)
        if isinstance(batch, list) and not isinstance(data, Tensor | np.ndarray | list):
            yield from map(_split, batch)  # collated as a plain list of items
        else:
            yield from zip(data, [None] * len(data) if labels is None else labels, strict=True)


def _split(item: Any) -> tuple[Any, Any]:
    """An item's image and label, from `image`, `(image, label, ...)` or `{"image": ..., "label": ...}`."""
    if isinstance(item, Mapping):
        key = next((key for key in _IMAGE_KEYS if key in item), None)
        if key is None:
            raise UsageError(f"items need one of the keys {', '.join(_IMAGE_KEYS)}; this has {list(item)}")
        return item[key], item.get("label", item.get("labels"))
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _class_names(dataset: Any) -> Sequence[str]:
    """From torchvision's `classes`, also through a Subset, or from a Hugging Face ClassLabel."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    features = getattr(dataset, "features", None)
    label = features.get("label") if isinstance(features, Mapping) else None
    return list(getattr(dataset, "classes", getattr(label, "names", ())))


def _sample(number: int, data: Any, label: Any, names: Sequence[str]) -> Sample:
    if isinstance(label, Tensor | np.ndarray | np.generic):
        label = label.item() if label.reshape(-1).shape[0] == 1 else None
    if isinstance(label, int) and names:
        label = names[label] if 0 <= label < len(names) else None
    label = str(label) if isinstance(label, str | int | float) else None
    if isinstance(data, Sample):
        return data
    if isinstance(data, str | os.PathLike):
        return Sample(str(data), Path(data), label)
    return Sample(str(getattr(data, "filename", "") or f"[{number}]"), data, label)

"""Images in a .npz file: `images`, and optionally `labels` and `class_names`."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from whyood.errors import WhyoodError, first_line, some
from whyood.images.sample import Sample, Source


def open_npz(path: Path, groups: str | None = None) -> Source:
    """Read the arrays of `path`. `groups` names one more array with a value for each image."""
    try:
        with np.lib.npyio.NpzFile(path) as stored:
            for name in ("images", groups):
                if name and name not in stored:
                    raise WhyoodError(f"it has no array {name!r}, only {some(stored.files, 8)}")
            images, labels, names = stored["images"], stored.get("labels"), stored.get("class_names")
            members = stored[groups] if groups else None
        if images.ndim not in (3, 4):
            raise WhyoodError(f"'images' has shape {images.shape}, not (images, height, width[, channels])")
        if any(column is not None and column.size != len(images) for column in (labels, members)):
            raise WhyoodError(f"its labels and groups must have one value for each of {len(images)} images")
        if labels is not None and names is not None and labels.dtype.kind in "iu":
            labels = np.where(labels >= 0, names[labels].astype(str), "")
    except (OSError, ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise WhyoodError(f"can't read {path}: {first_line(error)}") from error

    def samples() -> Iterator[Sample]:
        for row, image in enumerate(images):
            label, group = (None if column is None else str(column.flat[row]) for column in (labels, members))
            yield Sample(f"{path}[{row}]", image, label or None, group)

    return Source(str(path), samples, len(images))

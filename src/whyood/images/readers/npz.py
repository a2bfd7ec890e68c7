"""Images in NumPy's files: a .npy stack, or a .npz with `images`, and optionally `labels` and `class_names`."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from whyood.errors import WhyoodError, join_first
from whyood.images.locations import MAX_FILE_BYTES, Location, read_errors
from whyood.images.readers.columns import IMAGES, LABELS, as_text, find_column
from whyood.images.sample import Sample, Source, read_until_damaged
from whyood.io.read_tables import normalise_heading


def open_npz(file: Location, groups: str | None = None) -> Source:
    """Stream the images of `file`. `groups` names one more array with a value for each image."""
    with read_errors(file):
        shapes = _read_shapes(file)
        stacks = [name for name, shape in shapes.items() if len(shape) in (3, 4)]
        images = find_column(shapes, ("images", *IMAGES)) or (stacks[0] if len(stacks) == 1 else None)
        group = find_column(shapes, [normalise_heading(groups)]) if groups else None
        if images is None or (group is None and groups not in (None, "none")):
            raise WhyoodError(f"{file} has no array {groups if images else 'images'!r}, only {join_first(shapes, 8)}")
        if images not in stacks:
            raise WhyoodError(f"{file} has the shape {shapes[images]}, not (images, height, width[, channels])")
        total = shapes[images][0]
        labels, members, names = (
            _read_whole_array(file, n)
            for n in (find_column(shapes, LABELS), group, find_column(shapes, ["classnames"]))
        )
    if any(column is not None and column.size != total for column in (labels, members)):
        raise WhyoodError(f"the labels and groups of {file} must have one value for each of its {total:,} images")
    classes = [] if names is None else [as_text(name) or "" for name in names.flat]

    def samples() -> Iterator[Sample]:
        for row, image in enumerate(_read_images(file, images)):
            label = None if labels is None else as_text(labels.flat[row], classes)
            yield Sample(f"{file}[{row}]", image, label, None if members is None else as_text(members.flat[row]))

    return Source(str(file), lambda: read_until_damaged(samples(), file), total)


@contextmanager
def _open_member(file: Location, name: str) -> Iterator[IO[bytes]]:
    with file.open("rb") as stream:
        if file.suffix.lower() == ".npy":
            yield stream
        else:
            with zipfile.ZipFile(stream) as archive, archive.open(f"{name}.npy") as member:
                yield member


def _read_shapes(file: Location) -> dict[str, tuple[int, ...]]:
    names = ["images"]
    if file.suffix.lower() != ".npy":
        with file.open("rb") as whole, zipfile.ZipFile(whole) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    shapes = {}
    for name in names:
        with _open_member(file, name) as stream:
            shapes[name] = _read_header(stream)[0]
    return shapes


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)


def _read_whole_array(file: Location, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    with _open_member(file, name) as stream:
        return _read_array(stream, *_read_header(stream))


def _read_images(file: Location, name: str) -> Iterator[np.ndarray]:
    with _open_member(file, name) as stream:
        shape, transposed, dtype = _read_header(stream)
        if transposed:
            yield from _read_array(stream, shape, transposed, dtype)
        else:
            yield from (_read_array(stream, shape[1:], False, dtype) for _ in range(shape[0]))


def _read_array(stream: IO[bytes], shape: tuple[int, ...], transposed: bool, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled: save numbers or strings")
    if not 0 < size <= MAX_FILE_BYTES:
        raise ValueError(f"an array of shape {shape} is outside the limit of 1 to {MAX_FILE_BYTES:,} bytes")
    if len(content := stream.read(size)) < size:
        raise ValueError("it is cut short")
    return np.frombuffer(content, dtype).reshape(shape, order="F" if transposed else "C")

"""Images in NumPy's files: a .npy array, or a .npz with arrays of images, and optionally their labels."""

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from whyood.errors import WhyoodError, join_first
from whyood.images.locations import MAX_FILE_BYTES, Location, read_errors
from whyood.images.readers.columns import GROUPS, IMAGES, LABELS, as_text, find_column, find_group_column
from whyood.images.readers.splits import IMAGE_WORDS, choose_split, find_split, list_words
from whyood.images.readers.stacks import are_channels, is_image_shape
from whyood.images.sample import Sample, Source, read_until_damaged

Shapes = dict[str, tuple[int, ...]]

_IMAGE_WORDS = IMAGE_WORDS | {"x", "data"}
_LABEL_WORDS = ("labels", "label", "y", "targets", "target")
_NOT_IMAGE_WORDS = frozenset({*_LABEL_WORDS, "mask", "masks", "gt"})


def open_npz(file: Location, groups: str | None = None, inner: str = "") -> Source:
    """Stream the images of `file`.

    `groups` names one more array with a value for each image. `inner` names the array of images, or its split.
    """
    with read_errors(file):
        shapes = _read_shapes(file)
        images = _choose_images(file, shapes, inner)
        shape, is_npy = shapes[images], file.suffix.lower() == ".npy"
        if len(shape) not in ((2, 3, 4) if is_npy else (3, 4)):
            raise WhyoodError(f"{file} has the shape {shape}, not (images, height, width[, channels])")
        is_single = is_image_shape(shape)
        if is_npy and len(shape) == 3 and shape[0] == 3 and not is_single:
            is_single = _holds_channels(file, images)
        total = 1 if is_single else shape[0]
        group = _find_partner(shapes, images, [groups] if groups else GROUPS) or find_group_column(shapes, groups)
        if group is None and groups not in (None, "none"):
            raise WhyoodError(f"{file} has no array {groups!r}, only {join_first(shapes, 8)}")
        labels, members = _read_labels(file, shapes, images), _read_whole_array(file, group)
        names = _read_whole_array(file, find_column(shapes, ["classnames"]))
    if any(column is not None and column.size != total for column in (labels, members)):
        raise WhyoodError(f"the labels and groups of {file} must have one value for each of its {total:,} images")
    classes = [] if names is None else [as_text(name) or "" for name in names.flat]
    name = f"{file}/{inner}" if inner else str(file)

    def samples() -> Iterator[Sample]:
        for row, image in enumerate(_read_images(file, images, is_single=is_single)):
            label = None if labels is None else as_text(labels.flat[row], classes)
            member = None if members is None else as_text(members.flat[row])
            yield Sample(name if is_single else f"{name}[{row}]", image, label, member)

    return Source(name, lambda: read_until_damaged(samples(), name), total)


def _holds_channels(file: Location, name: str) -> bool:
    """Tell whether an array of three planes is one colour image."""
    try:
        (planes,) = _read_images(file, name, is_single=True)
    except ValueError:  # damage gets its error row when the images are read
        return False
    return are_channels(planes, file, default=False)


def _choose_images(file: Location, shapes: Shapes, inner: str) -> str:
    """Return the name of the array of images."""
    if inner in shapes:
        return inner
    stacks = [name for name in shapes if len(shapes[name]) in (3, 4) and _NOT_IMAGE_WORDS.isdisjoint(list_words(name))]
    if inner:
        stacks = [name for name in stacks if find_split(name) and find_split(name) == find_split(inner)]
    elif named := find_column(shapes, ("images", *IMAGES)):
        return named
    if not stacks:
        raise WhyoodError(f"{file} has no array {inner or 'images'!r}, only {join_first(shapes, 8)}")
    if len(stacks) > 1:
        raise WhyoodError(
            f"{file} holds the arrays of images {join_first(stacks)}: give one, such as {file}/{choose_split(stacks)}"
        )
    return stacks[0]


def _find_partner(shapes: Shapes, images: str, words: Sequence[str]) -> str | None:
    """Return the array that is named as `images` is, but for one of `words`: `y_train` for `x_train`."""

    def list_parts(name: str) -> list[str]:
        return sorted(list_words(name) + re.findall(r"\d+", name))

    rest = [part for part in list_parts(images) if part not in _IMAGE_WORDS]
    by_parts = {tuple(list_parts(name)): name for name in shapes}
    return next(filter(None, (by_parts.get(tuple(sorted(rest + list_parts(word)))) for word in words)), None)


def _read_labels(file: Location, shapes: Shapes, images: str) -> np.ndarray | None:
    """Read the labels of `images`. One-hot rows become numbers; masks and rows of several labels are no classes."""
    name = _find_partner(shapes, images, _LABEL_WORDS) or find_column(shapes, LABELS)
    labels = _read_whole_array(file, name) if name and len(shapes[name]) < 3 else None
    if labels is None or labels.ndim < 2 or 1 in labels.shape:
        return labels
    is_one_hot = ((labels == 1).sum(axis=1) == 1).all() and np.count_nonzero(labels) == len(labels)
    return labels.argmax(axis=1) if is_one_hot else None


@contextmanager
def _open_member(file: Location, name: str) -> Iterator[IO[bytes]]:
    with file.open("rb") as stream:
        if file.suffix.lower() == ".npy":
            yield stream
        else:
            with zipfile.ZipFile(stream) as archive, archive.open(f"{name}.npy") as member:
                yield member


def _read_shapes(file: Location) -> Shapes:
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


def _read_images(file: Location, name: str, *, is_single: bool) -> Iterator[np.ndarray]:
    with _open_member(file, name) as stream:
        shape, transposed, dtype = _read_header(stream)
        if is_single:
            yield _read_array(stream, shape, transposed, dtype)
        elif transposed:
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

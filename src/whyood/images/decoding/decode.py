"""The one decoder: any supported input to an upright 8-bit RGB picture."""

import hashlib
import io
import threading
import zlib
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from whyood.errors import ImageError
from whyood.images.decoding import colour, dicom, jpeg, tiff
from whyood.images.decoding.formats import check_pixels, is_dicom, is_tiff, open_image, raised_pixel_limit
from whyood.images.decoding.rendering import BY_IMAGE, Rendering
from whyood.images.locations import Location, check_size, describe_cause, read_bytes

THUMBNAIL_SIDE = 160

_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A small file can hold a huge image, and every decoding thread could meet one at once.
_HUGE = 50_000_000
_one_huge = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """A decoded image. `image` may be at a reduced size; `size` is the upright original's (width, height)."""

    image: Image.Image
    size: tuple[int, int]


def decode(data: Any, side: int | None = None, rendering: Rendering = BY_IMAGE) -> Picture:
    """Decode a file, bytes, a PIL image or an array, or raise ImageError with the cause.

    Given the `side` that the image will be resized to, a large one is reduced, never below twice that, and a
    JPEG while it is decoded. Of several frames or pages, the first is taken. `rendering` scales deep pixels.
    """
    return decode_for_sides(data, [side or 0], rendering)[side or 0]


def decode_for_sides(data: Any, sides: Collection[int], rendering: Rendering) -> dict[int, Picture]:
    """Return what `decode` gives for each of `sides`, where 0 is the full size, sharing the work where it can."""
    if isinstance(data, Picture):
        return dict.fromkeys(sides, data)
    if isinstance(data, ImageError):
        raise ImageError(str(data))
    try:
        if isinstance(data, Location | bytes):
            return _decode_file(read_encoded(data), sides, rendering)
        if isinstance(data, np.ndarray):
            array = colour.move_channels_last(data)
            check_pixels(array.shape[1], array.shape[0])
            data = colour.from_array(array, rendering)
        if not isinstance(data, Image.Image):
            raise ImageError("no image data" if data is None else f"a {type(data).__name__} is not an image")
        check_pixels(*data.size)
        data.load()
        return _make_pictures(colour.to_rgb(data, rendering), data.size, _read_orientation(data), sides)
    except ImageError:
        raise
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise ImageError(describe_cause(error)) from error


def read_encoded(data: Location | bytes) -> bytes:
    """Return the bytes of an image file, or raise ImageError."""
    if not isinstance(data, bytes):
        return read_bytes(data)
    check_size(len(data))
    return data


def _decode_file(encoded: bytes, sides: Collection[int], rendering: Rendering) -> dict[int, Picture]:
    if is_dicom(encoded):
        image = dicom.read_dicom(encoded, rendering)
        return _make_pictures(colour.to_rgb(image, rendering), image.size, 1, sides)
    if rendering.all_channels and is_tiff(encoded) and (found := tiff.read_channels(encoded, rendering)):
        image, orientation = found
        return _make_pictures(colour.to_rgb(image, rendering), image.size, orientation, sides)
    try:
        return _decode_with_pillow(encoded, sides, rendering)
    except OSError:
        if not (encoded.startswith(b"\xff\xd8") and jpeg.lacks_only_end(encoded)):
            raise
        return _decode_with_pillow(encoded + jpeg.END, sides, rendering)


def _decode_with_pillow(encoded: bytes, sides: Collection[int], rendering: Rendering) -> dict[int, Picture]:
    """Decode a JPEG once for each scale that `sides` call for, and any other format once."""
    scales: dict[tuple[int, int], tuple[ImageFile.ImageFile, list[int]]] = {}
    for side in sides:
        image = open_image(io.BytesIO(encoded))
        size = image.size
        check_pixels(*size)
        if side:
            image.draft(None, (2 * side, 2 * side))
        scales.setdefault(image.size, (image, []))[1].append(side)
    pictures: dict[int, Picture] = {}
    for image, served in scales.values():
        with ExitStack() as stack:
            if image.width * image.height > _HUGE:
                stack.enter_context(_one_huge)
                stack.enter_context(raised_pixel_limit)
            deep = colour.is_deep_colour(image)
            pixels = colour.from_deep_colour(image, open_image(io.BytesIO(encoded)), rendering) if deep else image
            image.load()  # which turns a TIFF upright, and clears its tag
            pictures |= _make_pictures(colour.to_rgb(pixels, rendering), size, _read_orientation(image), served)
    return pictures


def _make_pictures(
    image: Image.Image, size: tuple[int, int], orientation: int, sides: Collection[int]
) -> dict[int, Picture]:
    """Turn an RGB image upright, and reduce it for each of `sides`."""
    if orientation in _TRANSPOSES:
        image = image.transpose(_TRANSPOSES[orientation])
    pictures: dict[int, Picture] = {}
    for side in sides:
        factor = min(image.size) // (2 * side) if side else 1
        # A new image either way, which holds neither the file nor metadata that would turn it again.
        reduced = image.reduce(factor) if factor > 1 else image.copy()
        reduced.info = {}
        pictures[side] = Picture(reduced, size[::-1] if orientation >= 5 else size)
    return pictures


def _read_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in _TRANSPOSES else 1
    except Exception:  # damaged metadata doesn't harm the pixels
        return 1


def hash_pixels(image: Image.Image) -> int:
    """A signed 64-bit hash of the pixels, the same whichever container they came in."""
    hashed = hashlib.sha256(repr(image.size).encode())
    hashed.update(image.tobytes())
    return int.from_bytes(hashed.digest()[:8], signed=True)


def make_grey16(image: Image.Image) -> np.ndarray:
    """The whole frame at 16 x 16 in grey, as 256 bytes."""
    return np.array(image.resize((16, 16), Image.Resampling.BOX, reducing_gap=2.0).convert("L")).ravel()


def make_thumbnail(image: Image.Image, side: int = THUMBNAIL_SIDE) -> bytes:
    """A JPEG of at most `side` pixels a side, with none of the original's metadata."""
    scale = min(1.0, side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    small = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)
    small.info = {}
    encoded = io.BytesIO()
    # Tiny images are shown enlarged, where compression blocks would hide the content.
    small.save(encoded, "JPEG", quality=95 if max(size) <= 64 else 78)
    return encoded.getvalue()


def compute_checksum(data: Any) -> int | None:
    """Compute a CRC of a file's bytes, a PIL image or an array, to tell later whether it has changed."""
    if isinstance(data, Image.Image | np.ndarray):
        data = data.tobytes()
    return zlib.crc32(data) if isinstance(data, bytes) else None

"""The one decoder: any supported input to an upright 8-bit RGB picture."""

import hashlib
import io
import stat
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from whyood.errors import ImageError, first_line

pi_heif.register_heif_opener()
# We state our own limit, at the size where Pillow stops warning and refuses.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")

MAX_PIXELS = 178_000_000
MAX_FILE_BYTES = 1_000_000_000
THUMBNAIL_SIDE = 160
# Pillow knows more, but EPS, for one, would be handed to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
SUFFIXES = frozenset(suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS)


@dataclass(frozen=True)
class Picture:
    """`image` may have been decoded at a reduced size; `size` is the upright original's (width, height)."""

    image: Image.Image
    size: tuple[int, int]


def decode(data: Any, side: int | None = None) -> Picture:
    """Decode a Path, bytes, a PIL image or an integer array, or raise ImageError with the cause.

    Given the `side` that the image will be resized to, a large one is reduced, never below twice that, and a
    JPEG while it is decoded. Of several frames or pages, the first is taken.
    """
    try:
        if isinstance(data, Picture):
            return data
        if isinstance(data, np.ndarray):
            return _picture(_from_array(data), side)
        if isinstance(data, Image.Image):
            return _picture(data, side, draft=False)
        if not isinstance(data, Path | bytes):
            raise ImageError("no image data" if data is None else f"a {type(data).__name__} is not an image")
        with Image.open(io.BytesIO(_read(data) if isinstance(data, Path) else data), formats=FORMATS) as image:
            return _picture(image, side)
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image, or in an encoding that can't be read") from error
    except Exception as error:  # Pillow's plugins raise many types on damaged files
        raise ImageError(getattr(error, "strerror", None) or first_line(error)) from error


def contents(data: Any, side: int) -> tuple[bytes | Picture, bytes]:
    """Something to `decode` in place of `data`, and a hash of it. A file is read once, and not decoded."""
    if isinstance(data, Path | bytes):
        encoded = _read(data) if isinstance(data, Path) else data
        return encoded, hashlib.sha256(encoded).digest()
    picture = decode(data, side)
    return picture, repr((digest(picture.image), picture.size)).encode()


def _read(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageError(f"{status.st_size / 1e6:,.0f} MB is over the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB")
        return path.read_bytes()
    except OSError as error:
        raise ImageError(error.strerror) from error


def _picture(image: Image.Image, side: int | None, *, draft: bool = True) -> Picture:
    width, height = image.size
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(f"{width} x {height} pixels is outside the limit of 1 to {MAX_PIXELS:,}")
    if side and draft:  # which would change a caller's own image
        image.draft(None, (2 * side, 2 * side))
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    image = _to_rgb(image)
    factor = min(image.size) // (2 * side) if side else 1
    return Picture(image.reduce(factor) if factor > 1 else image, (width, height))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] not in (1, 3, 4) and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "biuf" or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise ImageError(f"an array of shape {array.shape} and type {array.dtype} is not an image")
    return Image.fromarray(np.ascontiguousarray(_to_bytes(array)))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale deep pixels to 0-255 by the smallest usual range that holds them, to keep their contrast."""
    if values.dtype == np.uint8:
        return values
    if not np.isfinite(values).all():
        raise ImageError("some pixels are not finite numbers")
    low, high = float(values.min()), float(values.max())
    tops = [255, 1023, 4095, 16383, 65535]
    if values.dtype.kind in "bf":
        tops.insert(0, 1)
    elif not (values.astype(np.int64) % 257).any() or not (values.astype(np.int64) % 256).any():
        tops = [65535]  # 8 bits widened to 16, however dark
    if low >= 0 and high <= tops[-1]:
        low, high = 0, next(top for top in tops if high <= top)
    return np.rint((values.astype(np.float32) - low) * (255 / ((high - low) or 1))).astype(np.uint8)


def digest(image: Image.Image) -> int:
    """A signed 64-bit hash of the pixels, the same whichever container they came in."""
    hashed = hashlib.sha256(repr(image.size).encode())
    hashed.update(image.tobytes())
    return int.from_bytes(hashed.digest()[:8], signed=True)


def sketch(image: Image.Image) -> np.ndarray:
    """The whole frame at 16 x 16 in grey, as 256 bytes."""
    return np.array(image.resize((16, 16), Image.Resampling.BOX, reducing_gap=2.0).convert("L")).ravel()


def thumbnail(image: Image.Image, side: int = THUMBNAIL_SIDE) -> bytes:
    """A JPEG of at most `side` pixels a side, with none of the original's metadata."""
    scale = min(1.0, side / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    small = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)
    small.info = {}
    encoded = io.BytesIO()
    # Tiny images are shown enlarged, where compression blocks would hide the content.
    small.save(encoded, "JPEG", quality=95 if max(size) <= 64 else 78)
    return encoded.getvalue()

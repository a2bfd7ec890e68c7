"""Which image formats are read, and telling a file's format from its content."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

import pi_heif
from PIL import Image, ImageFile

from whyood.errors import ImageError, first_line
from whyood.process_settings import TemporarySetting

pi_heif.register_heif_opener()

MAX_PIXELS = 250_000_000
MAX_SIDE = 200_000

# Pillow knows more, but EPS, for one, would be handed to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
SUFFIXES = frozenset(suffix for suffix, kind in Image.registered_extensions().items() if kind in FORMATS) | {
    ".dcm",
    ".dicom",
}
_DICOM_MARK = slice(128, 132)

# These open as JPEG or TIFF, but give a preview: cameras' raw files, their thumbnails, and video.
_PREVIEW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".dng", ".erf", ".iiq", ".nef", ".nrw", ".pef", ".sr2", ".srw", ".thm", ".mjpeg", ".mjpg"}
)
_NOT_IMAGES = {
    b"version https://git-lfs": "a Git LFS pointer, not an image: run git lfs pull",
    b"<!doctype html": "a web page, not an image",
    b"<html": "a web page, not an image",
    b"%pdf": "a PDF, not an image",
    b"<svg": "an SVG drawing: export it as PNG",
    b"<?xml": "XML, such as an SVG drawing or a server's error, not an image",
    b"{": "JSON, not an image",
    b"pk\x03\x04": "a zip file, not an image",
    b"\x1f\x8b": "compressed with gzip: unpack it",
    b"8bps": "a Photoshop file: export it as PNG",
    b"\xff\x0a": "JPEG XL, which is not read: convert it to PNG",
    b"\0\0\0\x0cjxl": "JPEG XL, which is not read: convert it to PNG",
    b"v/1\x01": "OpenEXR, which is not read: convert it to TIFF",
    b"\x93numpy": "a NumPy array: end its name in .npy",
    b"\x1ae\xdf\xa3": "a video, not an image",
    b"\0" * 32: "only zeros at its start, as after a download or a copy that broke off",
}


# By default, Pillow refuses a phone's 200 megapixels.
raised_pixel_limit = TemporarySetting(Image, "MAX_IMAGE_PIXELS", lambda limit: limit and max(limit, MAX_PIXELS))


def open_image(stream: BinaryIO) -> ImageFile.ImageFile:
    """Read an image's header. Unlike `Image.open`, this says why it can't."""
    start, faults = stream.read(32), []
    for kind in FORMATS:
        opener, accepts = Image.OPEN.get(kind, (None, None))
        if opener and accepts and accepts(start[:16]) is True:
            try:
                stream.seek(0)
                with raised_pixel_limit:
                    return opener(stream, "")
            except (SyntaxError, IndexError, TypeError, struct.error) as error:
                faults.append(f"damaged {kind}, or a kind of {kind} that can't be read: {first_line(error)}")
    faults += [fault for mark, fault in _NOT_IMAGES.items() if start.lstrip().lower().startswith(mark)]
    if start[4:8] == b"ftyp" or start[8:12] == b"AVI ":
        faults.append("a video, not an image")
    raise ImageError(faults[0] if faults else "not an image in a format that can be read" if start else "empty file")


def is_dicom(start: bytes) -> bool:
    """Tell from its first bytes whether a file is DICOM."""
    return start[_DICOM_MARK] == b"DICM"


def name_format(encoded: bytes) -> str:
    """Return the suffix, without its dot, for a file's content. Raise ImageError if that is no image."""
    if is_dicom(encoded):
        return "dcm"
    return "tiff" if is_tiff(encoded) else str(open_image(io.BytesIO(encoded)).format).lower()


def is_tiff(start: bytes) -> bool:
    """Tell from its first bytes whether a file is a TIFF or a BigTIFF."""
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def has_image_name(name: str) -> bool:
    """Tell whether a name has the suffix of an image format."""
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_preview_format(name: str) -> bool:
    """Tell whether a name has the suffix of a format of which Pillow would read only a preview."""
    return name[name.rfind(".") :].lower() in _PREVIEW_SUFFIXES


def holds_image(path: Path) -> bool:
    """Whether a file that isn't named as an image is one."""
    try:
        if is_preview_format(path.name) or not path.is_file():
            return False
        with path.open("rb") as stream:
            if is_dicom(start := stream.read(_DICOM_MARK.stop)) or is_tiff(start):
                return path.name.upper() != "DICOMDIR"  # the index of a disc
            stream.seek(0)
            open_image(stream)
    except Image.DecompressionBombError:  # which is worth an error row
        pass
    except Exception:  # Pillow's plugins raise many types
        return False
    return True


def check_pixels(width: int, height: int) -> None:
    """Raise ImageError for an image that is empty or past the size limits."""
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise ImageError(
            f"{width} x {height} pixels is outside the limits of 1 to {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side"
        )

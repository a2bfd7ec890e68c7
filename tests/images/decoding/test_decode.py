"""Generated files in each encoding, against the pixels that went into them."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from tests import toys
from tests.images.files import encoded, png
from whyood.errors import ImageError
from whyood.images import decode, make_thumbnail

PHOTO = toys.picture(1, side=48).crop((0, 0, 48, 32))
PIXELS = np.asarray(PHOTO)
GREY = np.linspace(0, 255, 32 * 48).round().astype(np.uint8).reshape(32, 48)


def tiff(array, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, array, **options)
    return stream.getvalue()


def pixels(data):
    return np.asarray(decode(data).image).astype(int)


@pytest.mark.parametrize(
    ("mode", "kind", "options", "error"),
    [
        ("RGB", "PNG", {}, 0),
        ("RGBA", "PNG", {}, 0),
        ("RGB", "BMP", {}, 0),
        ("RGB", "PPM", {}, 0),
        ("RGB", "JPEG2000", {}, 0),
        ("RGB", "WEBP", {"lossless": True}, 0),
        ("CMYK", "TIFF", {"compression": "tiff_lzw"}, 0),
        ("RGB", "JPEG", {"progressive": True, "quality": 95, "subsampling": 0}, 2),
        ("CMYK", "JPEG", {"quality": 95}, 2),
        ("RGB", "AVIF", {"quality": 95, "subsampling": "4:4:4", "speed": 10}, 2),
        ("RGB", "GIF", {}, 4),
        ("LAB", "TIFF", {}, 2),
    ],
)
def test_each_encoding_gives_the_picture(mode, kind, options, error):
    assert np.abs(pixels(encoded(PHOTO.convert(mode), kind, **options)) - PIXELS).mean() <= error


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(kind, orientation):
    flipped = [PIXELS, PIXELS[:, ::-1], PIXELS[::-1, ::-1], PIXELS[::-1]]
    stored = [*flipped, *(array.swapaxes(0, 1) for array in flipped)][orientation - 1]
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"WEBP": {"lossless": True}, "JPEG": {"quality": 100, "subsampling": 0}}.get(kind, {})
    file = encoded(Image.fromarray(stored), kind, exif=exif, **options)
    for data in (file, Image.open(io.BytesIO(file)), decode(file).image):
        assert decode(data).size == (48, 32)
        assert np.abs(pixels(data) - PIXELS).mean() < 1


def test_a_large_jpeg_is_reduced_and_keeps_its_own_size():
    picture = decode(encoded(Image.new("RGB", (1600, 1599)), "JPEG"), side=100)
    assert picture.size == (1600, 1599)
    assert 200 <= min(picture.image.size) <= 400


def test_damaged_exif_and_profiles_leave_the_pixels_readable():
    assert (pixels(encoded(PHOTO, "PNG", exif=b"Exif\0\0nonsense")) == PIXELS).all()
    for profile in (b"nonsense", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()):
        assert (pixels(encoded(PHOTO.convert("CMYK"), "TIFF", icc_profile=profile)) == PIXELS).all()


def test_a_cmyk_profile_is_applied():
    """A press on which no ink is white, and every ink is the darkest grey."""
    ramp = bytes(range(256))
    table = bytes([255, 128, 128, *[128] * 45])
    lut = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    lut += ramp * 4 + table + ramp * 3
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(lut), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut)) + lut
    cyan = Image.new("CMYK", (4, 4), (255, 0, 0, 0))
    assert pixels(encoded(cyan, "TIFF"))[0, 0].tolist() == [0, 255, 255]
    assert pixels(encoded(cyan, "TIFF", icc_profile=profile)).max() < 20


def test_transparent_parts_are_white_unless_all_is_transparent():
    layered = np.array([[[0, 0, 0, 255], [9, 9, 9, 0], [0, 0, 0, 51]]], np.uint8)
    assert pixels(encoded(Image.fromarray(layered), "PNG"))[0, :, 0].tolist() == [0, 255, 204]
    assert (pixels(np.dstack([PIXELS, np.zeros_like(GREY)])) == PIXELS).all()
    deep = Image.fromarray(np.array([[0, 257, 514]], np.uint16))
    assert pixels(encoded(deep, "PNG", transparency=257))[0, :, 0].tolist() == [0, 255, 2]


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
def test_the_first_page_or_frame_is_taken(kind):
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    file = encoded(first, kind, save_all=True, append_images=[second], lossless=True)
    assert (pixels(file) == (255, 0, 0)).all()


class TestDeepPixels:
    @pytest.mark.parametrize("levels", [GREY, GREY // 16, 120 + GREY // 32], ids=["full", "dark", "flat"])
    @pytest.mark.parametrize(
        "factor", [np.uint16(257), np.uint16(256), np.int32(1), np.float32(1 / 255), np.float32(1)]
    )
    def test_a_widened_8_bit_image_is_restored(self, levels, factor):
        assert (pixels(encoded(Image.fromarray(levels * factor), "TIFF"))[..., 0] == levels).all()

    @pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
    @pytest.mark.parametrize("exposure", [1, 0.5])
    def test_a_cameras_range_is_found_and_exposure_is_kept(self, white, exposure):
        values = (np.linspace(0, exposure, GREY.size).reshape(GREY.shape) * white).round().astype(np.uint16)
        assert np.abs(pixels(encoded(Image.fromarray(values), "PNG"))[..., 0] - GREY * exposure).max() <= 1

    @pytest.mark.parametrize(
        "values",
        [
            29_000 + 3 * GREY.astype(np.uint16),
            np.where(np.arange(GREY.size).reshape(GREY.shape) == 700, 65535, 3 * GREY.astype(np.uint16)),
            (20 + GREY / 51).astype(np.float32),
            (GREY * 1e-6).astype(np.float32),
        ],
        ids=["thermal", "hot pixel", "degrees", "faint"],
    )
    def test_a_narrow_band_gets_a_quarter_of_the_levels(self, values):
        levels = pixels(encoded(Image.fromarray(values), "TIFF"))[..., 0]
        assert levels[-1, -1] - levels[0, 0] in (63, 64, 65)

    def test_signed_values_span_all_levels(self):
        assert np.abs(pixels(tiff(GREY.astype(np.int16) * 9 - 1024))[..., 0] - GREY).max() == 0

    def test_white_is_zero(self):
        assert (pixels(tiff(GREY * np.uint16(257), photometric="miniswhite"))[..., 0] == 255 - GREY).all()

    @pytest.mark.parametrize(
        "options",
        [
            {},
            {"byteorder": ">"},
            {"compression": "zlib"},
            {"compression": "zlib", "byteorder": ">", "predictor": True},
            {"tile": (16, 16)},
            {"planarconfig": "separate"},
            {"extratags": [(0x0112, "H", 1, 3)]},
        ],
        ids=str,
    )
    def test_12_bit_colour_in_a_16_bit_tiff(self, options):
        values = (PIXELS * (4095 / 255)).round().astype(np.uint16)
        values = values[::-1, ::-1] if "extratags" in options else values
        values = values.transpose(2, 0, 1) if "planarconfig" in options else values
        assert (pixels(tiff(values, photometric="rgb", **options)) == PIXELS).all()

    @pytest.mark.parametrize("factor", [257, 4095 / 255])
    def test_compressed_planes(self, factor):
        planes = np.rint(PIXELS.transpose(2, 0, 1) * float(factor)).astype(np.uint16)
        assert (pixels(tiff(planes, photometric="rgb", planarconfig="separate", compression="zlib")) == PIXELS).all()

    @pytest.mark.parametrize(("kind", "channels"), [(2, [0, 1, 2]), (6, [0, 1, 2, 3]), (4, [0, 3])])
    def test_12_bit_colour_in_a_16_bit_png(self, kind, channels):
        values = np.dstack([(PIXELS * (4095 / 255)).round(), np.full(GREY.shape, 65535)])[..., channels].astype(">u2")
        rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
        expected = PIXELS[..., :1] if kind == 4 else PIXELS
        assert (pixels(png(48, 32, 16, kind, rows)) == expected).all()

    @given(st.integers(0, 2**32), st.sampled_from(["u2", "i2", "i4", "i8", "f2", "f4", "f8"]), st.integers(1, 30_000))
    def test_brighter_values_are_never_darker_and_the_contrast_is_kept(self, seed, dtype, span):
        random = np.random.default_rng(seed)
        values = np.sort(random.integers(0, 2000) + random.uniform(0, span, 600)).astype(dtype)
        levels = pixels(values.reshape(20, 30))[..., 0].ravel()
        assert (np.diff(levels) >= 0).all()
        assert np.ptp(levels) >= min(60, float(np.ptp(values[1:-1])) - 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty file"),
        (b"some words", "not an image in a format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404</title>", "a web page"),
        (b"\0\0\0\x18ftypmp42" + bytes(30), "a video"),
        (bytes(500), "only zeros"),
        (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "a server's error"),
        (encoded(PHOTO, "EPS"), "not an image in a format"),
        (encoded(PHOTO, "JPEG")[:-60], "truncated"),
        (encoded(PHOTO, "PNG")[:-600], "truncated"),
        (encoded(PHOTO, "PNG")[:20] + bytes(40), "damaged PNG"),
        (np.full((4, 4), np.nan), "not finite"),
        (np.zeros((5, 5, 5)), r"shape \(5, 5, 5\)"),
        (np.zeros((0, 5), np.uint8), "5 x 0 pixels"),
        (None, "no image data"),
        (3, "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cant_be_read_names_the_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"])
@given(share=st.floats(0, 0.9))
def test_a_file_that_is_cut_short_is_never_read_in_part(kind, share):
    file = encoded(PHOTO, kind)
    with pytest.raises(ImageError):
        decode(file[: int(share * len(file))])


@pytest.mark.parametrize("array", [PIXELS, PIXELS.transpose(2, 0, 1), PIXELS.astype(np.int64), PIXELS / 255])
def test_arrays(array):
    assert (pixels(array) == PIXELS).all()


def test_a_thumbnail_has_no_metadata():
    image = Image.new("RGB", (640, 320))
    image.info["comment"] = b"private"
    assert b"private" not in make_thumbnail(image)
    assert Image.open(io.BytesIO(make_thumbnail(image))).size == (160, 80)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_without_its_end_is_read_only_if_it_has_every_pixel(options, mode):
    file = encoded(PHOTO.convert(mode), "JPEG", quality=98, **options)
    assert (pixels(file[:-2]) == pixels(file)).all()
    for length in range(len(file) - 400, len(file) - 5):  # the very last bits may change no pixel either way
        with pytest.raises(ImageError):
            decode(file[:length])
    for marker in re.finditer(rb"\xff[\xd0-\xd7\xc4\xda]", file):  # between scans, and between restart intervals
        with pytest.raises(ImageError):
            decode(file[: marker.start()])

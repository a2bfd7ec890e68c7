"""Inputs past the stated limits are refused under a cap on memory and time, and large real ones are read."""

import io
import resource
import struct
import tarfile
import zipfile
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.images.files import encoded, plain, png, read, write
from whyood import Monitor, WhyoodError
from whyood.images import decode

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="the caps need Linux")


@contextmanager
def capped(megabytes=200, seconds=10):
    """Past the cap on memory, allocating fails. Time is the processor's, so a busy machine doesn't matter."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    before, start = resource.getrlimit(resource.RLIMIT_DATA), resource.getrusage(resource.RUSAGE_SELF)
    resource.setrlimit(resource.RLIMIT_DATA, (used + (megabytes << 20), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    assert sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - sum(start[:2]) < seconds


def sparse(file, size, start=b""):
    with file.open("wb") as stream:
        stream.write(start)
        stream.truncate(size)
    return file


def resized(kind, old, new):
    """A small file whose header states another size."""
    return encoded(Image.new("RGB", (291, 292)), kind).replace(old, new)


def test_the_cap_holds():
    with capped(), pytest.raises(MemoryError):
        bytearray(400 << 20)


@pytest.mark.parametrize(
    "image",
    [
        png(16_000, 16_000, 8, 6, zlib.compress(bytes(100_000))),
        png(1, 100_000_000, 1, 0, zlib.compress(bytes(100_000))),
        resized("JPEG", struct.pack(">2H", 292, 291), b"\xfd\xe8" * 2),
        resized("GIF", struct.pack("<2H", 291, 292), b"\xe8\xfd" * 2),
        resized("BMP", struct.pack("<2I", 291, 292), struct.pack("<2I", 90_000, 90_000)),
        resized("TIFF", struct.pack("<I", 291), struct.pack("<I", 2**30)),
        b"P6 100000 100000 255 " + bytes(100),
        np.broadcast_to(np.uint16(7), (40_000, 40_000)),
    ],
    ids=["png", "thin", "jpeg", "gif", "bmp", "tiff", "ppm", "array"],
)
def test_too_many_pixels(image):
    with capped(), pytest.raises(WhyoodError, match="limit"):
        decode(image, 224)


def test_a_200_megapixel_photograph_is_read_in_little_memory():
    rows = 48
    strip = encoded(Image.new("L", (16_320, rows), 90), "JPEG", restart_marker_rows=rows // 8)
    start = strip.index(b"\xff\xda") + 10
    header = strip[:start].replace(struct.pack(">2H", rows, 16_320), struct.pack(">2H", 12_240, 16_320))
    scans = (strip[start:-2] + bytes([0xFF, 0xD0 + number % 8]) for number in range(12_240 // rows))
    with capped(100):
        picture = decode(header + b"".join(scans)[:-2] + b"\xff\xd9", 224)
    assert (picture.size, picture.image.getextrema()[0]) == ((16_320, 12_240), (90, 90))


def test_too_large_a_file(tmp_path):
    member = tarfile.TarInfo("a.png")
    member.size = 1_024_000_000
    sparse(tmp_path / "a.png", member.size, plain(1))
    sparse(tmp_path / "a.tar", 2048, member.tobuf())
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", plain(1))
        archive.getinfo("a.png").file_size = member.size
    with capped():
        errors = {read(tmp_path / name)[0][0] for name in ("a.png", "a.tar", "a.zip")}
    assert errors == {"1,024 MB is over the limit of 1,000 MB for one image"}


def test_a_tar_header_that_states_a_huge_name(tmp_path):
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 10**9
    with capped():
        assert "a header is over the limit" in read(sparse(tmp_path / "a.tar", 2 * 10**9, header.tobuf()))[0][0]


def test_a_numpy_header_that_states_a_huge_array(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (9, 10**5, 10**5)})
    with capped():
        assert "outside the limit" in read(write(tmp_path, {"a.npy": header.getvalue()}) / "a.npy")[0][0]


def test_too_large_a_manifest_or_monitor(tmp_path):
    with capped(), pytest.raises(WhyoodError, match="larger than the limit"):
        read(sparse(tmp_path / "a.csv", 2 << 30))
    with capped(), pytest.raises(WhyoodError, match="over the limit of 16,000,000,000 bytes"):
        Monitor.load(sparse(tmp_path / "a.whyood", 17 * 10**9))
    with capped(), pytest.raises(WhyoodError, match="damaged"):
        Monitor.load(sparse(tmp_path / "b.whyood", 100, (2**40).to_bytes(8, "little")))


def test_links_that_branch_at_every_level(tmp_path):
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    write(tmp_path, {"30/a.png": plain(1)})
    with capped():
        assert read(tmp_path / "0") == [(1, "a")]

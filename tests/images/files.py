"""Making image files and their containers in memory."""

import io
import struct
import tarfile
import zlib

from PIL import Image

from whyood.errors import ImageError
from whyood.images import decode, open_source


def encoded(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def png(width, height, depth, kind, rows):
    """A PNG file with any header, around `rows` that are already compressed."""
    chunks = {b"IHDR": struct.pack(">2I5B", width, height, depth, kind, 0, 0, 0), b"IDAT": rows, b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def tar(members, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def plain(level):
    """A PNG of one grey, by which `read` knows it."""
    return encoded(Image.new("L", (6, 5), level))


def read(images, **options):
    """Each image's first pixel or its error, and its label. All are listed before any is decoded, as in a run."""
    rows = []
    for sample in list(open_source(images, **options)):
        try:
            rows.append((decode(sample.data).image.getpixel((0, 0))[0], sample.label))
        except ImageError as error:
            rows.append((str(error), sample.label))
    return rows


def groups(images, by=None):
    return [sample.group for sample in open_source(images, groups=by)]

"""Copying some of a source's images into a folder, for someone to look through."""

import io
import os
import re
from collections.abc import Iterable, Sequence
from itertools import count, islice
from pathlib import Path

from whyood.errors import ImageError, WhyoodError
from whyood.images.decoding.decode import decode
from whyood.images.decoding.formats import has_image_name, open_image
from whyood.images.locations import Location, RemotePath, read_bytes
from whyood.images.sample import Sample
from whyood.io.atomic import StrPath, atomic_write

_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]')
_MOST_NAME_BYTES = 200


def copy_ranked(samples: Iterable[Sample], rows: Sequence[int], folder: StrPath) -> list[Path]:
    """Copy the images at `rows`, each named by its position in `rows` and its own name. No file is replaced.

    Encoded images keep their bytes, and others become PNG.
    """
    ranks = {row: f"{rank:0{len(str(len(rows)))}}" for rank, row in enumerate(rows, 1)}
    copies = {}
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WhyoodError(f"can't make {folder}: {error.strerror}") from error
    for row, sample in enumerate(islice(samples, max(rows, default=-1) + 1)):
        if row in ranks:
            try:
                name, content = _make_file(sample)
            except ImageError as error:
                raise WhyoodError(f"can't copy {sample.path}: {error}") from error
            names = (Path(folder, f"{ranks[row]}{f'.{n}' if n else ''}-{name}") for n in count())
            copies[row] = next(path for path in names if not os.path.lexists(path))
            with atomic_write(copies[row]) as stream:
                stream.write(content)
    return [copies[row] for row in rows if row in copies]


def _make_file(sample: Sample) -> tuple[str, bytes]:
    """Return a name and the bytes for an image's copy. A name from a shard is cut down to a plain file name."""
    given = sample.data.name if isinstance(sample.data, RemotePath) else sample.path
    name = _UNSAFE.sub("_", re.split(r"[/\\]", given)[-1]).encode()[-_MOST_NAME_BYTES:].decode(errors="ignore")
    if not isinstance(sample.data, Location | bytes):
        encoded = io.BytesIO()
        decode(sample.data).image.save(encoded, "PNG")
        return f"{name}.png", encoded.getvalue()
    content = sample.data if isinstance(sample.data, bytes) else read_bytes(sample.data)
    return name if has_image_name(name) else f"{name}.{str(open_image(io.BytesIO(content)).format).lower()}", content

"""Copying the flagged images of a source into a folder, for someone to look through."""

import io
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from whyood.errors import ImageError, WhyoodError, join_first
from whyood.images.decoding.decode import compute_checksum, decode, read_encoded
from whyood.images.decoding.formats import has_image_name, name_format
from whyood.images.locations import Location, RemotePath
from whyood.images.sample import Sample
from whyood.io.atomic import StrPath, atomic_write, expand_home

log = logging.getLogger(__name__)

_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]')
_MOST_NAME_BYTES = 200


class Flagged(NamedTuple):
    """An image that was scored. Results that were read from a table have no `checksum` of it."""

    row: int
    path: str
    checksum: int | None


def copy_ranked(samples: Iterable[Sample], ranked: Sequence[Flagged], folder: StrPath) -> list[Path]:
    """Copy each of `ranked` out of `samples`, named by its rank and its own name. No file is replaced.

    An image is looked for by its name and by its position, and is copied only if it is as it was scored. Encoded
    images keep their bytes, and others become PNG.
    """
    folder = expand_home(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WhyoodError(f"can't make {folder}: {error.strerror}") from error
    ranks_at: dict[str | int, list[int]] = defaultdict(list)
    for rank, image in enumerate(ranked, 1):
        ranks_at[image.path].append(rank)
        if image.checksum is not None:
            ranks_at[image.row].append(rank)

    copies: dict[int, Path] = {}
    for row, sample in enumerate(samples if ranked else ()):
        if ranks := sorted({*ranks_at.get(sample.path, ()), *ranks_at.get(row, ())} - copies.keys()):
            try:
                data = read_encoded(sample.data) if isinstance(sample.data, Location | bytes) else sample.data
                name, content = _make_file(sample, data)
            except ImageError:
                continue
            for rank in ranks:
                if ranked[rank - 1].checksum in (None, compute_checksum(data)):
                    copies[rank] = _write_new_file(folder, f"{rank:0{len(str(len(ranked)))}}", name, content)
        if len(copies) == len(ranked):
            break
    if lost := [image.path for rank, image in enumerate(ranked, 1) if rank not in copies]:
        log.warning("Not copied, as gone or changed since they were scored: %s.", join_first(lost))
    return [copies[rank] for rank in sorted(copies)]


def _write_new_file(folder: Path, rank: str, name: str, content: bytes) -> Path:
    names = (folder / f"{rank}{f'.{number}' if number else ''}-{name}" for number in count())
    path = next(path for path in names if not os.path.lexists(path))
    with atomic_write(path) as stream:
        stream.write(content)
    return path


def _make_file(sample: Sample, data: Any) -> tuple[str, bytes]:
    """Return a name and the bytes for an image's copy. A name from a shard is cut down to a plain file name."""
    given = sample.data.name if isinstance(sample.data, RemotePath) else sample.path
    name = _UNSAFE.sub("_", re.split(r"[/\\]", given)[-1]).encode()[-_MOST_NAME_BYTES:].decode(errors="ignore")
    if isinstance(data, bytes):
        return name if has_image_name(name) else f"{name}.{name_format(data)}", data
    encoded = io.BytesIO()
    decode(data).image.save(encoded, "PNG")
    return f"{name}.png", encoded.getvalue()

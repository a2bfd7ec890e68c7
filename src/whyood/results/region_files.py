"""Writing the regions of flagged images: boxes as COCO JSON, and masks as PNG files."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from whyood.errors import UsageError, WhyoodError
from whyood.io.atomic import StrPath, atomic_write, expand_home
from whyood.results.regions import RegionBox

_MARK = "whyood mask"
_LONGEST_NAME = 200  # bytes
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*]|^\.+$')


def write_boxes(path: StrPath, images: Iterable[tuple[int, str, int, int]], boxes: Sequence[RegionBox]) -> None:
    """Write the `boxes` of some `images`, each a row, a name, a width and a height. Ids count from 1."""
    content = {
        "info": {"description": "Unusual regions, found by whyood"},
        "categories": [{"id": 1, "name": "unusual"}],
        "images": [
            {"id": row + 1, "file_name": name, "width": width, "height": height} for row, name, width, height in images
        ],
        "annotations": [
            {"id": number, "image_id": box.row + 1, "category_id": 1, "bbox": [box.x, box.y, box.width, box.height]}
            | {"area": box.area, "score": box.strength, "iscrowd": 0}
            for number, box in enumerate(boxes, 1)
        ],
    }
    with atomic_write(path) as stream:
        stream.write(json.dumps(content).encode())


def name_masks(folder: StrPath, paths: Sequence[str]) -> list[Path]:
    """Return a different file in `folder` for each image: its path from the images' common folder, ending in .png."""
    split = [[part for part in re.split(r"[/\\]", path) if part] or ["image"] for path in paths]
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*(p[:-1] for p in split), strict=False)))
    files, taken = [], set()
    for row, parts in enumerate(split):
        *folders, stem = map(_make_safe, (*parts[shared:-1], Path(parts[-1]).stem or "image"))
        while (file := expand_home(folder).joinpath(*folders, f"{stem}.png")).as_posix().casefold() in taken:
            stem += f"-{row}"
        taken.add(file.as_posix().casefold())
        files.append(file)
    return files


def refuse_other_files(files: Iterable[Path]) -> None:
    """Raise UsageError if any of the files exists, and is not a mask that `write_mask` wrote."""
    for file in files:
        if file.exists() and not _is_our_mask(file):
            raise UsageError(f"{file} exists and is not a mask that whyood wrote: choose another folder")


def delete_masks(files: Iterable[Path]) -> None:
    """Delete those of the files that `write_mask` wrote."""
    for file in filter(_is_our_mask, files):
        try:
            file.unlink()
        except OSError as error:
            raise WhyoodError(f"can't delete the outdated mask {file}: {error.strerror}") from error


def write_mask(file: Path, mask: np.ndarray) -> None:
    """Write a mask as a grey PNG of 0 and 255."""
    notes = PngInfo()
    notes.add_text("Software", _MARK)
    with atomic_write(file) as stream:
        Image.fromarray(mask).convert("L").save(stream, "PNG", pnginfo=notes)


def _is_our_mask(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return f"Software\0{_MARK}".encode() in stream.read(100)
    except OSError:
        return False


def _make_safe(part: str) -> str:
    return _UNSAFE.sub("_", part).encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")

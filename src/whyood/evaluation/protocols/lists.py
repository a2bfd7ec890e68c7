"""OpenOOD's image lists: on each line a path under an image folder, a space and a class number."""

import re
from pathlib import Path

from whyood.errors import WhyoodError, join_first
from whyood.images import Sample, Source
from whyood.io.atomic import expand_home
from whyood.io.read_tables import read_lines

LISTS, CLASSIC, LARGE = "benchmark_imglist", "images_classic", "images_largescale"

_ENTRY = re.compile(r'"?(.+?)"?[\s,;]+"?(-?\d+)"?[\s,;]*')


def find_data_folder(root: Path) -> Path:
    """The folder that holds the lists and images: `root`, or its `data` as in a checkout of OpenOOD."""
    root = expand_home(root)
    for folder in (root, root / "data"):
        if (folder / LISTS).is_dir():
            return folder
    raise WhyoodError(f"expected OpenOOD's folder {LISTS} in {root} or {root / 'data'}")


def read_list(file: Path, folder: Path, classes: int | None = None) -> Source:
    """The images that `file` lists under `folder`. With a number of `classes` they are labelled, else not."""
    if not file.is_file():
        others = sorted(path.name for path in file.parent.glob("*.txt"))
        raise WhyoodError(
            f"expected the image list {file}" + (f"; that folder has {join_first(others)}" if others else "")
        )
    samples = []
    for number, line in read_lines(file):
        entry = _ENTRY.fullmatch(line)
        if entry is None:
            raise WhyoodError(f"{file}, line {number}: expected a path, a space and a class number, not {line[:80]!r}")
        if classes is not None and not 0 <= int(entry[2]) < classes:
            raise WhyoodError(f"{file}, line {number}: expected a class from 0 to {classes - 1}, not {entry[2]}")
        path = folder / entry[1].replace("\\", "/")
        samples.append(Sample(str(path), path, None if classes is None else str(int(entry[2]))))
    if not samples:
        raise WhyoodError(f"{file} lists no images")
    # A folder that was never unpacked is found now, and not hours into the run.
    for parent in dict.fromkeys(sample.data.parent for sample in samples):
        if not parent.is_dir():
            raise WhyoodError(f"expected the folder {parent}, whose images {file} lists")
    return Source.of(str(file), samples)

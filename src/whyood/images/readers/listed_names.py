"""Finding the images that a table means, where it leaves out their folder or their extension."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from whyood.errors import WhyoodError, join_first
from whyood.images.readers.splits import find_split


def normalise_path(path: str) -> str:
    """Return one spelling of a relative path, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path.replace("\\", "/").replace("\u00a0", " ")))


def match_listed(listed: Sequence[str], images: Sequence[str], table: str) -> list[str | None]:
    """Return the one of `images` whose path ends as each listed name does, or None. `table` is the table's path.

    A table that is named for a split, such as `train.csv`, means that split's folders, if there are any.
    """
    if split := find_split(posixpath.basename(table)):
        folders = {name.rpartition("/")[0] for name in images}
        of_split = {folder for folder in folders if split in map(find_split, folder.split("/"))}
        images = [name for name in images if name.rpartition("/")[0] in of_split] or images
    wanted = [normalise_path(name) for name in listed]
    depths, known = {name.count("/") + 1 for name in wanted}, set(wanted)
    matches: defaultdict[str, list[str]] = defaultdict(list)
    for image in images:
        parts = normalise_path(image).split("/")
        for depth in depths:
            if depth <= len(parts):
                end = "/".join(parts[-depth:])
                for name in known.intersection((end, posixpath.splitext(end)[0])):
                    matches[name].append(image)
    for name, found in matches.items():
        if len(found) > 1:
            raise WhyoodError(f"{table}: {name!r} may be {join_first(found, 2)}: list each image's whole path")
    return [matches[name][0] if name in matches else None for name in wanted]

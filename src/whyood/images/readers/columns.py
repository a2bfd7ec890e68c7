"""Which columns of a table hold the images, their labels and their groups, and a row as a sample."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from whyood.errors import ImageError, UsageError, WhyoodError, join_first
from whyood.images.locations import Location, is_url, locate
from whyood.images.sample import Sample
from whyood.io.read_tables import normalise_heading

# In the form that `heading` gives; of several, the earliest wins.
IMAGES = ("image", "img", "pixelvalues")
PATHS = ("path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "url", "imageurl", "imagename")
IDS = ("imageid", "imgid", "id", "idcode", "fileid")
LABELS = (
    "label",
    "labels",
    "finelabel",
    "class",
    "classname",
    "category",
    "cls",
    "target",
    "labelname",
    "labelid",
    "classid",
    "categoryid",
)
GROUPS = ("group", "groups")


@dataclass(frozen=True)
class Columns:
    """The names of a table's columns of images, labels and groups."""

    image: Any
    label: Any = None
    group: Any = None
    groups_by_folder: bool = False

    @classmethod
    def of(cls, names: Iterable[Any], where: object, groups: str | None, image: Any = None) -> Columns:
        """Find the columns. `groups` names one. `image` is given where it is known by its type and not its name."""
        names = list(names)
        image = image or find_column(names, IMAGES + PATHS)
        if image is None:
            raise WhyoodError(f"{where} needs a column 'image' or 'path'; it has {join_first(names, 8)}")
        group = find_group_column(names, groups)
        if group is None and groups not in (None, "none", "folder"):
            raise WhyoodError(f"{where} has no column {groups!r}; it has {join_first(names, 8)}")
        return cls(image, find_column(names, LABELS), group, groups == "folder" and group is None)

    @property
    def names(self) -> list[Any]:
        """The columns to read."""
        return list(dict.fromkeys(name for name in (self.image, self.label, self.group) if name is not None))

    def sample(
        self, row: Mapping[Any, Any], unnamed: str, folder: Location = Path(), classes: Sequence[str] = ()
    ) -> Sample:
        """Turn a row into a sample.

        Its image is encoded bytes, a path from `folder`, Hugging Face's struct of the two, or already decoded.
        """
        data: Any = row[self.image]
        name = None
        if isinstance(data, Mapping):
            name = data.get("path")
            data = name if data.get("bytes") is None else data["bytes"]
        if isinstance(data, str | Path) and data:
            data = locate_listed(data, folder)
            name = name if isinstance(data, ImageError) else str(data)
        group = as_text(row.get(self.group))
        if self.groups_by_folder and not isinstance(data, ImageError):
            group = _name_folder(name or getattr(data, "filename", None), unnamed)
        return Sample(name or unnamed, data, as_text(row.get(self.label), classes), group)


def _name_folder(path: str | None, unnamed: str) -> str:
    if not path:
        raise UsageError(f"the image {unnamed} has no folder: name a column, or give groups as a list")
    return os.path.dirname(path) or "."  # noqa: PTH120 (it may be a URL)


def find_group_column(names: Iterable[Any], groups: str | None) -> Any:
    """Return the column that `groups` names, which by default is `group`; or None."""
    return None if groups == "none" else find_column(names, [normalise_heading(groups)] if groups else GROUPS)


def find_column(names: Iterable[Any], wanted: Iterable[str]) -> Any:
    """The name that is the first of `wanted`, whatever its case and spacing; or None."""
    headings = {normalise_heading(str(name)): name for name in reversed(list(names))}
    return next((headings[name] for name in wanted if name in headings), None)


def locate_listed(name: str | Path, folder: Location) -> Location | ImageError:
    """A file that a table names."""
    try:
        location = locate(name)
    except WhyoodError as error:
        return ImageError(str(error))
    return location if is_url(name) or (isinstance(location, Path) and location.is_absolute()) else folder / str(name)


def as_text(value: Any, classes: Sequence[str] = ()) -> str | None:
    """A label or group; None where it is missing or is not one value. `classes` are the names of whole numbers."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.item() if math.prod(value.shape) == 1 else None
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, int) and classes:
        value = classes[value] if 0 <= value < len(classes) else None
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if value is None or isinstance(value, list | tuple | Mapping):
        return None
    return str(value) or None

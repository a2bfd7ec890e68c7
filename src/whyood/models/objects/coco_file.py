"""Objects read from COCO-format annotations or results, so that any detector can supply them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from whyood.errors import ImageError, UsageError, WhyoodError, some
from whyood.models.detections import Detections
from whyood.models.objects.selection import strongest
from whyood.models.objects.vocabulary import Vocabulary, from_categories, read_json

_THRESHOLD = 0.5


@dataclass
class _Entry:
    """One image of the file. `parts` are those of its file name, or its id alone."""

    parts: tuple[str, ...]
    size: tuple[float, float] | None = None
    rows: list[tuple[float, ...]] = field(default_factory=list)  # x, y, width, height, concept, score


class FileFinder:
    """Looks each image up by its path. One that isn't in the file is an error, not an empty image."""

    side = 0
    cache_key = None

    def __init__(self, words: Vocabulary, chosen: bool, path: Path | None, content: Any) -> None:
        """`chosen` says that the user picked the words, so that objects of other categories may be left out."""
        self.vocabulary = words.names
        self._words, self._chosen, self._path = words, chosen, path
        self._entries: dict[str, list[_Entry]] = defaultdict(list)
        self._claims: dict[int, Path] = {}
        for entry in [] if path is None else _read(content, path, words, chosen):
            self._entries[entry.parts[-1]].append(entry)

    @classmethod
    def open(cls, path: Path, words: Vocabulary | None) -> "FileFinder":
        content = read_json(path)
        if words is None and isinstance(content, list):
            raise UsageError(f"{path} is a list of results, which names no categories: give its vocabulary too")
        categories = content.get("categories") if isinstance(content, dict) else None
        return cls(words or from_categories(categories, path), words is not None, path, content)

    @classmethod
    def restore(cls, state: dict[str, Any], path: Path | None) -> "FileFinder":
        return cls(Vocabulary(state["names"], state["ids"]), state["chosen"], path, path and read_json(path))

    def state(self) -> dict[str, Any]:
        return {"kind": "file", "names": self._words.names, "ids": self._words.ids, "chosen": self._chosen}

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> Detections:
        entry = self._find(path)
        rows = np.array(entry.rows, dtype=np.float64).reshape(-1, 6)
        boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        if entry.size:
            scale = np.divide(size, entry.size)
            if abs(scale[0] / scale[1] - 1) > 0.02:
                raise ImageError(
                    f"{self._path} gives its size as {entry.size[0]:g}x{entry.size[1]:g}, but upright it is "
                    f"{size[0]}x{size[1]}"
                )
            boxes *= np.tile(scale, 2)
        return strongest(boxes, rows[:, 4], rows[:, 5], size, _THRESHOLD)

    def __call__(self, prepared: Sequence[Detections]) -> list[Detections]:
        return list(prepared)

    def _find(self, path: str) -> _Entry:
        """The entry whose name shares the longest ending with `path`, or whose id is the number in its name."""
        if self._path is None:
            raise UsageError("this monitor reads objects from a file: give one for these images with --detections")
        parts = _parts(path)
        stem = Path(parts[-1]).stem
        number = re.fullmatch(r"(?:.*_)?0*(\d+)", stem)
        whole = _parts(str(Path(path).resolve()))
        by_length = defaultdict(list)
        for entry in self._entries.get(parts[-1], []):
            for known in (parts, whole):
                if entry.parts[-len(known) :] == known[-len(entry.parts) :]:
                    by_length[min(len(known), len(entry.parts))].append(entry)
                    break
        fits = by_length[max(by_length)] if by_length else self._entries.get(stem)
        fits = fits or (self._entries.get(number[1]) if number else None)
        if not fits:
            raise ImageError(f"not in {self._path}; an image without objects must still be listed under `images`")
        if len(fits) > 1:
            raise ImageError(f"{len(fits)} images in {self._path} fit this path")
        other = self._claims.setdefault(id(fits[0]), Path(*whole))
        if other != Path(*whole):
            raise ImageError(f"its entry in {self._path} also fits {other}: put the folders in each `file_name`")
        return fits[0]


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")) or ("",)


def _read(content: Any, path: Path, words: Vocabulary, chosen: bool) -> list[_Entry]:
    section = "annotations" if isinstance(content, dict) else ""
    document = content if section else {"annotations": content}
    if not isinstance(document.get("annotations"), list):
        raise WhyoodError(f"{path} is neither a list of COCO results nor an object with a list of `annotations`")
    concept_of = _concepts(document.get("categories"), path, words, chosen)
    entries = _images(document["images"], path) if "images" in document else {}
    for number, item in enumerate(document["annotations"]):
        try:
            image, category, box, score = _annotation(item)
            if category not in concept_of:
                raise ValueError(f"has the category_id {category!r}, which is not one of {some(concept_of)}")
            if "images" not in document:
                entries.setdefault(image, _Entry(_parts(str(item.get("file_name", image)))))
            elif image not in entries:
                raise ValueError(f"has the image_id {image!r}, which is not under `images`")
        except ValueError as error:
            raise WhyoodError(f"{path}: {section}[{number}] {error}") from error
        if (concept := concept_of[category]) is not None:
            entries[image].rows.append((*box, concept, score))
    return list(entries.values())


def _annotation(item: Any) -> tuple[int | str, int | str, list[float], float]:
    if not isinstance(item, dict):
        raise ValueError("is not an object")
    for key in ("image_id", "category_id"):
        if not isinstance(item.get(key), int | str):
            raise ValueError(f"has no `{key}`")
    box, score = item.get("bbox"), item.get("score", 1.0)
    if not isinstance(box, list) or len(box) != 4 or not all(map(_is_number, box)) or min(box[2:]) < 0:
        raise ValueError(f"needs a `bbox` of x, y, width and height, not {box!r:.60}")
    if not _is_number(score) or not 0 <= score <= 1:
        raise ValueError(f"needs a `score` from 0 to 1, not {score!r:.60}")
    return item["image_id"], item["category_id"], box, score


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e9 and not math.isnan(value)


def _images(images: Any, path: Path) -> dict[int | str, _Entry]:
    if not isinstance(images, list):
        raise WhyoodError(f"{path}: `images` must be a list")
    entries = {}
    for number, item in enumerate(images):
        if not isinstance(item, dict) or not isinstance(item.get("id"), int | str):
            raise WhyoodError(f"{path}: images[{number}] has no `id`")
        if item["id"] in entries:
            raise WhyoodError(f"{path}: images[{number}] repeats the id {item['id']!r}")
        # LVIS has no file names, but addresses that end in them.
        name = item.get("file_name") or str(item.get("coco_url") or item["id"]).rpartition("/")[2]
        width, height = item.get("width", 0), item.get("height", 0)
        stated = all(_is_number(side) and side > 0 for side in (width, height))
        entries[item["id"]] = _Entry(_parts(str(name)), (width, height) if stated else None)
    return entries


def _concepts(categories: Any, path: Path, words: Vocabulary, chosen: bool) -> dict[int | str, int | None]:
    """Each category id's place in the vocabulary: by name where the file has names, since exports renumber."""
    if categories is None:
        return {key: place for place, key in enumerate(words.ids)}
    own = from_categories(categories, path)
    places = {key: place for place, key in enumerate(_occurrences(words.names))}
    concepts = {key: places.get(name) for key, name in zip(own.ids, _occurrences(own.names), strict=True)}
    unknown = [name for name, concept in zip(own.names, concepts.values(), strict=True) if concept is None]
    if unknown and (not chosen or len(unknown) == len(own.names)):
        raise WhyoodError(f"{path} has categories that are not in the vocabulary: {some(unknown)}")
    return concepts


def _occurrences(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name with how often it came before, which tells Open Images' two `Mouse` classes apart."""
    seen: Counter[str] = Counter()
    keys = []
    for name in map(str.casefold, names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys

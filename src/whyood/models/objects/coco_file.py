"""Objects read from COCO-format annotations or results, so that any detector can supply them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from whyood.errors import ImageError, UsageError, WhyoodError, join_first
from whyood.models.objects.selection import keep_strongest
from whyood.models.objects.vocabulary import Vocabulary, from_categories, read_id, read_json
from whyood.signals.detections import Detections

_THRESHOLD = 0.5
_MOST_PARTS = 32

PathParts = tuple[str, ...]


@dataclass
class _Entry:
    """One image of the file. `parts` are those of its file name, or its id alone."""

    parts: PathParts
    size: tuple[float, float] | None = None
    rows: list[tuple[float, ...]] = field(default_factory=list)  # x, y, width, height, concept, score


class FileFinder:
    """Looks each image up by its path. One that isn't in the file is an error, not an empty image."""

    side = 0
    cache_key = None

    def __init__(self, words: Vocabulary, chosen: bool, path: Path | None, content: Any) -> None:
        """Read the file. `chosen` says that the user picked the words, so that other categories may be left out."""
        self.vocabulary = words.names
        self._words, self._chosen, self._path = words, chosen, path
        self._by_name: dict[PathParts, list[_Entry]] = defaultdict(list)
        self._by_ending: dict[PathParts, list[_Entry]] = defaultdict(list)
        self._claims: dict[int, PathParts] = {}
        for entry in [] if path is None else _read_entries(content, path, words, chosen):
            self._by_name[entry.parts].append(entry)
            for ending in _list_endings(entry.parts):
                self._by_ending[ending].append(entry)

    @classmethod
    def open(cls, path: Path, words: Vocabulary | None) -> FileFinder:
        """Open a file, with the user's vocabulary or else its own categories."""
        content = read_json(path)
        if words is None and isinstance(content, list):
            raise UsageError(f"{path} is a list of results, which names no categories: give its vocabulary too")
        categories = content.get("categories") if isinstance(content, dict) else None
        return cls(words or from_categories(categories, path), words is not None, path, content)

    @classmethod
    def restore(cls, state: dict[str, Any], path: Path | None) -> FileFinder:
        """Open a file for new images, with the vocabulary in a saved `state`."""
        return cls(Vocabulary(state["names"], state["ids"]), state["chosen"], path, path and read_json(path))

    def state(self) -> dict[str, Any]:
        """Return the vocabulary, which is all that a monitor saves."""
        return {"kind": "file", "names": self._words.names, "ids": self._words.ids, "chosen": self._chosen}

    def prepare(self, image: Image.Image, size: tuple[int, int], path: str) -> Detections:
        """Look one image's objects up."""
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
        return keep_strongest(boxes, rows[:, 4], rows[:, 5], size, _THRESHOLD)

    def __call__(self, prepared: Sequence[Detections]) -> list[Detections]:
        """Return the objects that `prepare` looked up."""
        return list(prepared)

    def _find(self, path: str) -> _Entry:
        """The entry whose name shares the longest ending with `path`, or whose id is the number in its name."""
        if self._path is None:
            raise UsageError("this monitor reads objects from a file: give one for these images with --detections")
        whole = _split_path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
        stem = PurePath(whole[-1]).stem
        number = re.fullmatch(r"(?:.*_)?0*(\d+)", stem)
        named = [self._by_name.get(ending) for ending in _list_endings(whole)]
        typed = len(_split_path(path))
        # Names that cover all of the path as typed come before those that cover only its end.
        candidates = [*named[: len(named) - typed + 1], self._by_ending.get(_split_path(path)), *named]
        candidates += [self._by_name.get((key,)) for key in (stem, number[1] if number else stem)]
        fits = next(filter(None, candidates), None)
        if not fits:
            raise ImageError(f"not in {self._path}; an image without objects must still be listed under `images`")
        if len(fits) > 1:
            raise ImageError(f"{len(fits)} images in {self._path} fit this path")
        other = self._claims.setdefault(id(fits[0]), whole)
        if other != whole:
            raise ImageError(
                f"its entry in {self._path} also fits {'/'.join(other[-3:])}: put the folders in each `file_name`"
            )
        return fits[0]


def _split_path(name: str) -> PathParts:
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))[-_MOST_PARTS:] or ("",)


def _list_endings(parts: PathParts) -> list[PathParts]:
    """List the endings of a path, the longest first."""
    return [parts[start:] for start in range(len(parts))]


def _read_entries(content: Any, path: Path, words: Vocabulary, chosen: bool) -> list[_Entry]:
    section = "annotations" if isinstance(content, dict) else ""
    document = content if section else {"annotations": content}
    if not isinstance(document.get("annotations"), list):
        raise WhyoodError(f"{path} is neither a list of COCO results nor an object with a list of `annotations`")
    concept_of = _map_categories(document.get("categories"), path, words, chosen)
    entries = _parse_images(document["images"], path) if "images" in document else {}
    for number, item in enumerate(document["annotations"]):
        try:
            image, category, box, score = _parse_annotation(item)
            if category not in concept_of:
                raise ValueError(f"has the category_id {category!r:.60}, which is not one of {join_first(concept_of)}")
            if "images" not in document:
                entries.setdefault(image, _Entry(_split_path(str(item.get("file_name", image)))))
            elif image not in entries:
                raise ValueError(f"has the image_id {image!r:.60}, which is not under `images`")
        except ValueError as error:
            raise WhyoodError(f"{path}: {section}[{number}] {error}") from error
        if (concept := concept_of[category]) is not None:
            entries[image].rows.append((*box, concept, score))
    sides = [max(row[2:4]) for entry in entries.values() for row in entry.rows]
    if sides and 0 < max(sides) <= 1:
        raise WhyoodError(f"{path}: no `bbox` is larger than 1, so they are fractions; COCO's format has pixels")
    return list(entries.values())


def _parse_annotation(item: Any) -> tuple[int | str, int | str, list[float], float]:
    if not isinstance(item, dict):
        raise ValueError("is not an object")
    image, category = read_id(item, "image_id"), read_id(item, "category_id")
    if image is None or category is None:
        raise ValueError(f"has no `{'image_id' if image is None else 'category_id'}`")
    box, score = item.get("bbox"), item.get("score", 1.0)
    if not isinstance(box, list) or len(box) != 4 or not all(map(_is_number, box)) or min(box[2:]) < 0:
        raise ValueError(f"needs a `bbox` of x, y, width and height, not {box!r:.60}")
    if not _is_number(score) or not 0 <= score <= 1:
        raise ValueError(f"needs a `score` from 0 to 1, not {score!r:.60}")
    return image, category, box, score


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e9


def _parse_images(images: Any, path: Path) -> dict[int | str, _Entry]:
    if not isinstance(images, list):
        raise WhyoodError(f"{path}: `images` must be a list")
    entries = {}
    for number, item in enumerate(images):
        if (key := read_id(item, "id")) is None:
            raise WhyoodError(f"{path}: images[{number}] has no `id`")
        if key in entries:
            raise WhyoodError(f"{path}: images[{number}] repeats the id {key!r:.60}")
        # LVIS has no file names, but addresses that end in them.
        name = item.get("file_name") or str(item.get("coco_url") or key).rpartition("/")[2]
        width, height = item.get("width", 0), item.get("height", 0)
        stated = all(_is_number(side) and side >= 1 for side in (width, height))
        entries[key] = _Entry(_split_path(str(name)), (width, height) if stated else None)
    return entries


def _map_categories(categories: Any, path: Path, words: Vocabulary, chosen: bool) -> dict[int | str, int | None]:
    """Each category id's place in the vocabulary: by name where the file has names, since exports renumber."""
    if categories is None:
        return {key: place for place, key in enumerate(words.ids)}
    own = from_categories(categories, path)
    places = {key: place for place, key in enumerate(_number_repeats(words.names))}
    concepts = {key: places.get(name) for key, name in zip(own.ids, _number_repeats(own.names), strict=True)}
    unknown = [name for name, concept in zip(own.names, concepts.values(), strict=True) if concept is None]
    if unknown and (not chosen or len(unknown) == len(own.names)):
        raise WhyoodError(f"{path} has categories that are not in the vocabulary: {join_first(unknown)}")
    return concepts


def _number_repeats(names: Sequence[str]) -> list[tuple[str, int]]:
    """Each name with how often it came before, which tells Open Images' two `Mouse` classes apart."""
    seen: Counter[str] = Counter()
    keys = []
    for name in map(str.casefold, names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys

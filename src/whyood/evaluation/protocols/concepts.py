"""What the two protocols of the Visual Concept Networks paper share: finding objects, and splitting the images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whyood.detectors.vcn import SCORERS, GraphRule
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.comparison import default_names
from whyood.evaluation.fitted_run import Contents
from whyood.extraction.extractor import Extractor, Request
from whyood.extraction.image_set import Reading
from whyood.graphs import EMBEDDERS, ConceptGraph
from whyood.images import Source
from whyood.io.atomic import StrPath
from whyood.models.objects import open_finder
from whyood.models.options import ModelOptions
from whyood.signals.detections import Detections
from whyood.signals.signals import Need

Vocabularies = Sequence[StrPath] | Mapping[str, StrPath | Sequence[str]] | None

_USED = ("object_model", "vocabulary", "detections", "device", "precision", "cache")


@dataclass(frozen=True)
class Sides:
    """The graphs of one class's training and test images."""

    train: list[ConceptGraph]
    test: list[ConceptGraph]
    failures: list[tuple[str, str]]


class Finders:
    """An object finder for each vocabulary, by name. OWL-ViT serves them all from one pass."""

    def __init__(
        self, options: Mapping[str, Any], vocabularies: Vocabularies, *, weighted: bool, threshold: float | None = None
    ) -> None:
        if threshold is not None and not 0 < threshold < 1:
            raise UsageError(f"the threshold must be between 0 and 1, not {threshold}")
        given = self._options = ModelOptions(**options)
        if unused := [
            key for key, value in options.items() if key not in _USED and value != getattr(ModelOptions, key)
        ]:
            raise UsageError(f"this benchmark runs only an object model, on this machine: leave {unused[0]} out")
        listed: Any = vocabularies or {"default": given.vocabulary}
        if not isinstance(listed, Mapping):
            listed = dict(zip(default_names(listed), listed, strict=True))
        how: dict[str, Any] = {"detections": given.detections, "device": given.device, "precision": given.precision}
        self._finders: dict[str, Any] = {
            name: open_finder(given.object_model, words, **how) for name, words in listed.items()
        }
        self.names = list(self._finders)
        self._rules = {
            name: GraphRule(len(finder.vocabulary), weighted, threshold=threshold)
            for name, finder in self._finders.items()
        }
        self._ahead: dict[tuple[str, bytes], Detections] = {}

    def identity(self, vocabulary: str) -> list[Any]:
        """All that the graphs depend on, besides the images."""
        finder, file = self._finders[vocabulary], self._options.detections
        return [finder.cache_key, finder.vocabulary, file and Path(file), self._rules[vocabulary]]

    def sides(self, images: Source, test: Source | None, held_out: float, seed: int) -> dict[str, Sides]:
        """By vocabulary. Without `test` images, hold out a share of `images`; copies of one stay on one side."""
        found = {name: self._sides(name, images, test, held_out, seed) for name in self.names}
        self._ahead.clear()  # what the cache already had
        return found

    def _sides(self, vocabulary: str, images: Source, test: Source | None, held_out: float, seed: int) -> Sides:
        readings = [self._read(vocabulary, source) for source in (images, test) if source]
        if test:
            Contents.of(readings[1]).refuse_shared(Contents.of(readings[0]))
        stores = [reading.store for reading in readings] if test else readings[0].store.split(held_out, seed)
        if min(map(len, stores)) < 1 or len(stores[0]) < 2:
            raise WhyoodError(f"{images.name} has too few images: it takes 2 to train on and 1 to test")
        train, tested = (self._rules[vocabulary](store.take(slice(None)).objects or ()) for store in stores)
        return Sides(train, tested, [failure for reading in readings for failure in reading.failures])

    def _read(self, vocabulary: str, source: Source) -> Reading:
        finder = self._finders[vocabulary]
        later = {name: self._finders[name] for name in self.names[self.names.index(vocabulary) + 1 :]}
        if len(self.names) > 1 and hasattr(finder, "alongside"):
            finder = _SharedPass(finder, vocabulary, later, self._ahead)
        return Reading.collect(source, Extractor(None, finder, self._options.cache).run(source, Request(Need.OBJECTS)))


@dataclass
class _SharedPass:
    """A finder that also finds for the `later` vocabularies, and leaves their results `ahead` by image."""

    finder: Any
    name: str
    later: dict[str, Any]
    ahead: dict[tuple[str, bytes], Detections] = field(repr=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.finder, name)

    def __call__(self, prepared: Sequence[Any]) -> list[Detections]:
        keys = [hashlib.sha256(repr(item.size).encode() + item.pixels.numpy().tobytes()).digest() for item in prepared]
        if new := {key: item for key, item in zip(keys, prepared, strict=True) if (self.name, key) not in self.ahead}:
            results = self.finder.alongside(list(self.later.values()), list(new.values()))
            for name, found in zip((self.name, *self.later), results, strict=True):
                self.ahead |= {(name, key): own for key, own in zip(new, found, strict=True)}
        taken = {key: self.ahead.pop((self.name, key)) for key in dict.fromkeys(keys)}
        return [taken[key] for key in keys]


def checked_grid(embedders: Sequence[str], scorers: Sequence[str], held_out: float) -> tuple[list[str], list[str]]:
    """The names in lower case, each once. A misspelt one fails now, and not after the objects are found."""
    if not 0 < held_out < 1:
        raise UsageError(f"the share held out must be between 0 and 1, not {held_out}")
    return _known(embedders, EMBEDDERS, "embedders"), _known(scorers, SCORERS, "scorers")


def _known(names: Sequence[str], known: Mapping[str, Any], kind: str) -> list[str]:
    names = [name.strip().lower() for name in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in names if name not in {*known, "all"}]:
        raise UsageError(f"the {kind} are {', '.join(known)}, not {unknown[0]!r}")
    return list(known if "all" in names else dict.fromkeys(names))

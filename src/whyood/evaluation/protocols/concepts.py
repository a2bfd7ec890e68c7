"""What the two protocols of the Visual Concept Networks paper share: finding objects, and splitting the images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from whyood.detectors.vcn import SCORERS, GraphRule
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.comparison import make_default_names
from whyood.evaluation.fitted_run import SetContents
from whyood.extraction.extractor import Extractor
from whyood.extraction.image_set import ImageSet
from whyood.extraction.input_rules import LEAST_DECODE_SIDE, InputRules
from whyood.extraction.plan import ExtractionPlan
from whyood.graphs import EMBEDDERS, ConceptGraph
from whyood.images import Source
from whyood.io.atomic import StrPath, expand_home
from whyood.models.objects import open_finder
from whyood.models.opening import Models
from whyood.models.options import ModelOptions
from whyood.signals.detections import Detections
from whyood.signals.signals import Need

Vocabularies = Sequence[StrPath] | Mapping[str, StrPath | Sequence[str]] | None


@dataclass(frozen=True)
class GraphSplit:
    """The graphs of one class's training and test images."""

    train: list[ConceptGraph]
    test: list[ConceptGraph]
    failures: list[tuple[str, str]]


class Finders:
    """An object finder for each vocabulary, by name. OWL-ViT serves them all from one pass."""

    def __init__(
        self, options: ModelOptions, vocabularies: Vocabularies, *, weighted: bool, threshold: float | None = None
    ) -> None:
        if threshold is not None and not 0 < threshold < 1:
            raise UsageError(f"the threshold must be between 0 and 1, not {threshold}")
        self._options = options
        listed: Any = vocabularies or {"default": options.vocabulary}
        if not isinstance(listed, Mapping):
            listed = dict(zip(make_default_names(listed), listed, strict=True))
        how: dict[str, Any] = {
            "detections": options.detections,
            "device": options.device,
            "precision": options.precision,
        }
        self._finders: dict[str, Any] = {
            name: open_finder(options.object_model, words, **how) for name, words in listed.items()
        }
        self.names = list(self._finders)
        self._rules = {
            name: GraphRule(len(finder.vocabulary), weighted, threshold=threshold)
            for name, finder in self._finders.items()
        }
        self._ahead: dict[tuple[str, bytes], Detections] = {}

    def list_dependencies(self, vocabulary: str) -> list[Any]:
        """All that the graphs depend on, besides the images."""
        finder, file = self._finders[vocabulary], self._options.detections
        return [finder.cache_key, finder.vocabulary, file and expand_home(file), self._rules[vocabulary]]

    def split_graphs(self, images: Source, test: Source | None, held_out: float, seed: int) -> dict[str, GraphSplit]:
        """Make the training and test graphs, for each vocabulary.

        Without `test` images, a share of `images` is held out. Copies of one image stay on one side.
        """
        found = {name: self._split_graphs(name, images, test, held_out, seed) for name in self.names}
        self._ahead.clear()  # what the cache already had
        return found

    def _split_graphs(
        self, vocabulary: str, images: Source, test: Source | None, held_out: float, seed: int
    ) -> GraphSplit:
        sets = [self._read(vocabulary, source) for source in (images, test) if source]
        if test:
            SetContents.of(sets[1]).refuse_shared(SetContents.of(sets[0]))
        stores = [found.store for found in sets] if test else sets[0].store.split(held_out, seed)
        if min(map(len, stores)) < 1 or len(stores[0]) < 2:
            raise WhyoodError(f"{images.name} has too few images: it takes 2 to train on and 1 to test")
        train, tested = (self._rules[vocabulary](store.take(slice(None)).objects or ()) for store in stores)
        return GraphSplit(train, tested, [failure for found in sets for failure in found.failures])

    def _read(self, vocabulary: str, source: Source) -> ImageSet:
        finder = self._finders[vocabulary]
        later = {name: self._finders[name] for name in self.names[self.names.index(vocabulary) + 1 :]}
        if len(self.names) > 1 and hasattr(finder, "find_together"):
            finder = _SharedPass(finder, vocabulary, later, self._ahead)
        plan = ExtractionPlan(None, finder, InputRules(max(finder.side, LEAST_DECODE_SIDE)), Need.OBJECTS)
        return ImageSet.collect(source, Extractor(plan, Models(self._options)).run(source))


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
            results = self.finder.find_together(list(self.later.values()), list(new.values()))
            for name, found in zip((self.name, *self.later), results, strict=True):
                self.ahead |= {(name, key): objects for key, objects in zip(new, found, strict=True)}
        taken = {key: self.ahead.pop((self.name, key)) for key in dict.fromkeys(keys)}
        return [taken[key] for key in keys]


def check_grid(embedders: Sequence[str], scorers: Sequence[str], held_out: float) -> tuple[list[str], list[str]]:
    """Return the names in lower case, each once. A misspelt one fails now, and not after the objects are found."""
    if not 0 < held_out < 1:
        raise UsageError(f"the share held out must be between 0 and 1, not {held_out}")
    return _check_names(embedders, EMBEDDERS, "embedders"), _check_names(scorers, SCORERS, "scorers")


def _check_names(names: Sequence[str], known: Mapping[str, Any], kind: str) -> list[str]:
    names = [name.strip().lower() for name in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in names if name not in {*known, "all"}]:
        raise UsageError(f"the {kind} are {', '.join(known)}, not {unknown[0]!r}")
    return list(known if "all" in names else dict.fromkeys(names))

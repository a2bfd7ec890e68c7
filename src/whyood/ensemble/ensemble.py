"""Detectors that share one pass over the images and one class space. Calibration is the monitor's job."""

import copy
import logging
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from whyood.detectors import DETECTORS, Context, Detector, create
from whyood.detectors.numerics.logits import logits_of
from whyood.detectors.registry import restore
from whyood.ensemble import class_space
from whyood.ensemble.class_space import ClassSpace
from whyood.errors import UnsuitedError, UsageError
from whyood.extraction.extractor import Extracted, Extractor, Finish, Request, Transform
from whyood.extraction.image_set import Reading
from whyood.images import Images, Source, open_source
from whyood.models.backbone import Backbone, open_backbone, restore_backbone
from whyood.models.network import Network
from whyood.models.objects import open_finder, restore_finder
from whyood.models.options import ModelOptions
from whyood.signals.detections import ObjectFinder
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store
from whyood.workers import Workers, connectors

log = logging.getLogger(__name__)

Specs = str | Detector | Sequence[str | Detector] | None

DEFAULT_DETECTOR = "auto"
GUARD_DETECTOR = "auto:local=false"
"""The default for a classifier. It reads no inner layer, so it can score the outputs of a model that has run."""
_LOGITS_IN_MEMORY = 1 << 20
_FROM_BACKBONE = Need.FEATURES | Need.LOGITS | Need.MAPS | Need.PIXELS | Need.HEAD


class Panel:
    """`detectors` score. Those in `context` are fitted too, but only explain. Both are keyed by column name.

    "all" stands for every detector that suits the model, and `left_out` then says why each other one doesn't.
    """

    def __init__(
        self,
        detectors: Specs = None,
        options: ModelOptions | None = None,
        seed: int = 0,
        *,
        context: Specs = (),
        keep_images: bool = True,
    ) -> None:
        self.options, self.seed, self.keep_images = options or ModelOptions(), seed, keep_images
        specs = listed(detectors) or [DEFAULT_DETECTOR]
        named = [create(spec) for spec in specs if not _is_all(spec)]
        others = [name for name in DETECTORS if any(map(_is_all, specs)) and name not in {d.name for d in named}]
        self.detectors = _by_column([*named, *map(create, others)])
        self.context = _by_column([d for d in map(create, listed(context)) if d.name not in self.detectors])
        self.left_out: dict[str, str] = {}
        self.space = ClassSpace()
        self._optional, self._default = set(others), not listed(detectors)
        self._saved: dict[str, Any] = {}
        if not (self.options.object_model or self.options.vocabulary or self.options.detections):
            for name in [name for name in others if Need.OBJECTS in self.detectors[name].needs]:
                self._leave_out(name, UnsuitedError(f"{name} needs a second model: name it, or give --vocabulary"))

    # The models, each opened when first used.

    @cached_property
    def backbone(self) -> Backbone | None:
        if "backbone" in self._saved:
            return self._saved["backbone"] and restore_backbone(self._saved["backbone"], self.options)
        if not any(detector.needs & _FROM_BACKBONE or detector.taps for detector in self.members):
            return None
        backbone = open_backbone(self.options)
        class_space.own_names(backbone, self.options)  # a bad list fails now, and not after the pass
        plain = DEFAULT_DETECTOR in self.detectors and self.detectors[DEFAULT_DETECTOR].spec == DEFAULT_DETECTOR
        if plain and (not backbone.network.stages or (self._default and backbone.network.head)):
            self.detectors[DEFAULT_DETECTOR] = create(GUARD_DETECTOR)
        for name, detector in list((self.detectors | self.context).items()):
            try:
                backbone.network.check(detector.needs, detector.taps)
            except UnsuitedError as error:
                self._leave_out(name, UnsuitedError(f"{detector.name} {error}"))
        return backbone

    @cached_property
    def finder(self) -> ObjectFinder | None:
        options: Any = self.options
        if "finder" in self._saved:
            state, precision = self._saved["finder"], None if options.precision == "auto" else options.precision
            return state and restore_finder(
                state, detections=options.detections, device=options.device, precision=precision
            )
        if not any(Need.OBJECTS in detector.needs for detector in self.members):
            return None
        return open_finder(
            options.object_model,
            options.vocabulary,
            options.detections,
            device=options.device,
            precision=options.precision,
        )

    @cached_property
    def workers(self) -> Workers | None:
        return connectors["ray"](self.options.ray).using(self.options.device) if self.options.ray else None

    @property
    def network(self) -> Network | None:
        return self.backbone.network if self.backbone else None

    @property
    def head(self) -> Head | None:
        return self.space.head

    @property
    def classes(self) -> tuple[str, ...]:
        return self.space.classes

    @property
    def members(self) -> list[Detector]:
        return [*self.detectors.values(), *self.context.values()]

    @property
    def restored(self) -> bool:
        return bool(self._saved)

    def may_have_seen(self, labels: Sequence[str]) -> bool:
        """Whether the model may have memorised the user's images: its weights are local, or its head is used."""
        own = class_space.uses_own_head(labels, self.backbone, self.options, needed=self._needs_classes)
        return own or bool(self.backbone and self.backbone.origin.local)

    # Reading images.

    def extract(
        self,
        source: Source,
        *,
        fitting: bool = False,
        thumbnails: bool = False,
        transform: Transform | None = None,
        finish: Finish | None = None,
    ) -> Iterator[Extracted]:
        """Batches of what scoring reads; or with `fitting`, of all that fitting and explaining read."""
        workers, network = self.workers, self.network
        readers = self.members if fitting else list(self.detectors.values())
        needs = _union(d.needs | d.wants if fitting else d.scoring_needs | d.wants & ~Need.PIXELS for d in readers)
        taps = {tap.key: tap for detector in readers for tap in detector.taps}
        if network and network.layers.map is None:
            needs &= ~Need.MAPS
        for detector in self.members:
            detector.use(network)
        finder = self.finder if Need.OBJECTS in needs else None
        extractor = Extractor(self.backbone, finder, self.options.cache, workers)
        return extractor.run(source, Request(needs, list(taps.values()), thumbnails, transform, finish))

    def read(self, images: Images, **how: Any) -> Reading:
        """A whole set, kept for reading again. The keywords are those of `extract`."""
        source = open_source(images)
        return Reading.collect(source, self.extract(source, **how))

    # Fitting and scoring.

    def fit(self, normal: Reading, ood: Reading | None = None) -> "Panel":
        """Choose the head, and fit every detector. `normal` and `ood` must have been read with `fitting`."""
        self.space, store = class_space.choose(
            normal, self.backbone, self.options, needed=self._needs_classes, seed=self.seed
        )
        context = Context(
            head=self.head,
            network=self.network,
            classes=self.classes,
            vocabulary=self.finder.vocabulary if self.finder else (),
            ood=None if ood is None else self._with_logits(ood.store),
            seed=self.seed,
            keep_images=self.keep_images,
            workers=self.workers,
        )
        store = self._with_logits(store)
        for name, detector in list((self.detectors | self.context).items()):
            try:
                learns = detector.accepts_ood and name in self.detectors
                detector.fit(store, context if learns else replace(context, ood=None))
            except UnsuitedError as error:
                self._leave_out(name, error)
        return self

    def unfitted(self) -> "Panel":
        """Another panel of the same detectors, sharing this one's models."""
        _ = self.workers, self.backbone, self.finder
        other = copy.copy(self)
        other.detectors = {name: create(detector) for name, detector in self.detectors.items()}
        other.context = {name: create(detector) for name, detector in self.context.items()}
        other.left_out = dict(self.left_out)
        return other

    def score(self, data: Store | Signals) -> dict[str, np.ndarray]:
        """Each detector's scores, by column name."""
        store = self._with_logits(data if isinstance(data, Store) else Store(data))
        return {name: detector.score(store) for name, detector in self.detectors.items()}

    def complete(self, signals: Signals) -> Signals:
        """With the logits of the head in use, where there is one."""
        if self.head is None or signals.features is None or signals.logits is not None:
            return signals
        return replace(signals, logits=logits_of(self.head, signals.features))

    def _with_logits(self, store: Store) -> Store:
        if not any(Need.LOGITS in detector.needs | detector.wants for detector in self.members):
            return store
        signals = store.signals
        if self.head is None or signals.logits is not None or len(signals) * len(self.head) <= _LOGITS_IN_MEMORY:
            return Store(self.complete(signals), store.rows)
        batches = Store(Signals(signals.features)).batches()
        logits = Store.collect(Signals(logits=self.complete(batch).logits) for batch in batches).signals.logits
        return store.with_columns(logits=logits)

    @property
    def _needs_classes(self) -> bool:
        return any(detector.needs & (Need.LOGITS | Need.HEAD | Need.LABELS) for detector in self.detectors.values())

    def _leave_out(self, name: str, error: UnsuitedError) -> None:
        if name not in self._optional:
            raise error
        self.left_out[name] = str(error).removeprefix(f"{name} ")
        del self.detectors[name]
        log.info("Left out %s: it %s.", name, self.left_out[name])

    # Saving.

    def verify(self) -> None:
        """Open a saved backbone now, which checks it. One that is the user's code waits until it is needed."""
        saved = self._saved.get("backbone")
        if saved and (saved["origin"]["kind"] != "code" or self.options.model is not None):
            for detector in self.members:
                detector.use(self.network)

    def state(self) -> dict[str, Any]:
        models = self._saved or {
            "backbone": self.backbone and self.backbone.state(),
            "finder": self.finder and self.finder.state(),
        }
        return {
            "models": models,
            "detectors": {name: detector.state() for name, detector in self.detectors.items()},
            "context": {name: detector.state() for name, detector in self.context.items()},
            "left_out": self.left_out,
            "classes": self.classes,
            "head": self.head and self.head.state(),
            "own_head": self.space.own,
            "seed": self.seed,
            "keep_images": self.keep_images,
        }

    @classmethod
    def restore(cls, state: dict[str, Any], options: ModelOptions, own: Specs = None) -> "Panel":
        """`own` supplies the user's own detector classes. The models are opened when first used."""
        kinds: Any = tuple(spec if isinstance(spec, type) else type(create(spec)) for spec in listed(own))
        detectors, context = (
            {name: restore(saved, kinds) for name, saved in state[key].items()} for key in ("detectors", "context")
        )
        panel = cls(list(detectors.values()), options, state["seed"], keep_images=state["keep_images"])
        panel.detectors, panel.context, panel.left_out = detectors, context, state["left_out"]
        panel.space = ClassSpace(state["classes"], state["head"] and Head(**state["head"]), state["own_head"])
        panel._saved = state["models"]
        return panel


def listed(specs: Specs) -> list[str | Detector]:
    if specs is None:
        return []
    return [specs] if isinstance(specs, str | Detector | type) else list(specs)


def _is_all(spec: str | Detector) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == "all"


def _by_column(detectors: list[Detector]) -> dict[str, Detector]:
    """By name, or by name and settings where two share one."""
    names = Counter(detector.name for detector in detectors)
    columns = [detector.spec if names[detector.name] > 1 else detector.name for detector in detectors]
    if twice := [column for column, count in Counter(columns).items() if count > 1]:
        raise UsageError(f"the detector {twice[0]} is given twice")
    return dict(zip(columns, detectors, strict=True))


def _union(needs: Iterable[Need]) -> Need:
    return reduce(operator.or_, needs, Need.NOTHING)

"""Fitted detectors that share one class space. Turning their scores into verdicts is the monitor's job."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from whyood.detectors import Context, create_detector
from whyood.detectors.registry import restore_detector
from whyood.ensemble.class_space import ClassSpace, choose_class_space
from whyood.ensemble.detector_set import Detectors, DetectorSet, list_specs
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import UnsuitedError
from whyood.extraction.image_set import ImageSet
from whyood.images.cropping import WHOLE_FRAME
from whyood.models.network import Network
from whyood.signals.head import Head
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass(frozen=True)
class Ensemble:
    """Fitted `detectors`, their classes and head, and the settings that they were fitted with."""

    detectors: DetectorSet
    space: ClassSpace
    seed: int
    keep_images: bool
    fit_seconds: dict[str, float] = field(default_factory=dict)
    """What each detector took to fit. It is not saved."""

    @classmethod
    def fit(
        cls,
        pipeline: Pipeline,
        normal: ImageSet,
        ood: ImageSet | None = None,
        *,
        seed: int = 0,
        keep_images: bool = True,
    ) -> Ensemble:
        """Choose the head, and fit a copy of each of the pipeline's detectors on sets that were read for fitting."""
        space, store = choose_class_space(normal, pipeline.models, needed=pipeline.detectors.needs_classes, seed=seed)
        return cls(pipeline.detectors, space, seed, keep_images).fit_copy(store, pipeline, ood)

    def fit_copy(self, store: Store, pipeline: Pipeline, ood: ImageSet | None = None) -> Ensemble:
        """Return new detectors in the same class space, fitted on a `store` whose labels index it."""
        detectors, space = self.detectors.copy_unfitted(), self.space
        models, zoom = pipeline.models, pipeline.plan.rules.zoom
        head = space.head if _reads_logits(detectors) else None
        store, examples = store.with_logits(head), ood.store.with_logits(head) if ood else None
        context = Context(
            head=space.head,
            network=models.network,
            classes=space.classes,
            vocabulary=models.finder.vocabulary if models.finder else (),
            seed=self.seed,
            keep_images=self.keep_images,
            workers=models.workers,
            head_is_probe=not space.is_model_head,
            zoomed_box=zoom.box if zoom else WHOLE_FRAME,
        )
        seconds = {}
        for name, detector in detectors.members.items():
            gets_examples, started = detector.accepts_ood and name in detectors.scoring, time.perf_counter()
            try:
                detector.fit(store, replace(context, ood=examples) if gets_examples else context)
            except UnsuitedError as error:
                detectors = detectors.drop_unsuited(name, error)
            seconds[name] = time.perf_counter() - started
        return replace(self, detectors=detectors, fit_seconds=seconds)

    def score(self, data: Store | Signals) -> dict[str, np.ndarray]:
        """Return each scoring detector's scores, by column name."""
        store = self.add_logits_if_read(data if isinstance(data, Store) else Store(data))
        return {name: detector.score(store) for name, detector in self.detectors.scoring.items()}

    def score_columns(self, data: Store | Signals) -> np.ndarray:
        """Return the same scores as one array (images, detectors)."""
        return np.column_stack(list(self.score(data).values()))

    def add_logits(self, signals: Signals) -> Signals:
        """Return the signals with the logits of the head in use, where there is one."""
        return Store(signals).with_logits(self.space.head).signals

    def add_logits_if_read(self, store: Store) -> Store:
        """Return a store with logits, computed once for all the detectors, if any of them reads those."""
        return store.with_logits(self.space.head) if _reads_logits(self.detectors) else store

    def add_normal(self, signals: Signals) -> tuple[Ensemble, list[str]]:
        """Return an ensemble that has learned that some flagged images are normal, and the detectors that can't."""
        signals, scoring = self.add_logits(signals), {n: d.copy_fitted() for n, d in self.detectors.scoring.items()}
        unable = [name for name, detector in scoring.items() if not detector.add_normal(signals)]
        return replace(self, detectors=replace(self.detectors, scoring=scoring)), unable

    def attach_network(self, network: Network | None) -> None:
        """Give restored detectors their model back."""
        for detector in self.detectors.members.values():
            detector.use(network)

    def state(self) -> dict[str, Any]:
        """Return everything but the models, as a tree that `whyood.archive` can write."""
        return {
            "detectors": {name: detector.state() for name, detector in self.detectors.scoring.items()},
            "context": {name: detector.state() for name, detector in self.detectors.context.items()},
            "left_out": dict(self.detectors.left_out),
            "classes": self.space.classes,
            "head": self.space.head and self.space.head.state(),
            "own_head": self.space.is_model_head,
            "seed": self.seed,
            "keep_images": self.keep_images,
        }

    @classmethod
    def restore(cls, state: dict[str, Any], user_detectors: Detectors | None = None) -> Ensemble:
        """Rebuild an ensemble from `state`. A detector that is the user's code must be among `user_detectors`."""
        specs = list_specs(user_detectors)
        classes: Any = tuple(spec if isinstance(spec, type) else type(create_detector(spec)) for spec in specs)
        scoring = {name: restore_detector(saved, classes) for name, saved in state["detectors"].items()}
        context = {name: restore_detector(saved, classes) for name, saved in state["context"].items()}
        space = ClassSpace(state["classes"], state["head"] and Head(**state["head"]), state["own_head"])
        return cls(DetectorSet(scoring, context, state["left_out"]), space, state["seed"], state["keep_images"])


def _reads_logits(detectors: DetectorSet) -> bool:
    return any(Need.LOGITS in detector.needs | detector.wants for detector in detectors.members.values())

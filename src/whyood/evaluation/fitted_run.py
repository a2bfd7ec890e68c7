"""Detectors fitted once and scored on many sets. The fit waits until a set is needed that no earlier run finished."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from whyood.detectors import Detector
from whyood.ensemble.ensemble import Panel
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.resume import Steps
from whyood.extraction.image_set import Reading
from whyood.images import Source
from whyood.io.atomic import StrPath
from whyood.models.loading.class_names import match
from whyood.signals.signals import Need, Signals

log = logging.getLogger(__name__)

# A fit that takes fewer seconds is quicker to repeat than it is worth keeping.
_WORTH_KEEPING = 60
_MAPPED = 400


@dataclass(frozen=True)
class Contents:
    """The readable images of a set, and the path and error of each other one."""

    name: str
    paths: list[str]
    digests: np.ndarray
    failures: list[tuple[str, str]]

    @staticmethod
    def of(reading: Reading) -> "Contents":
        paths = [sample.path for sample in reading.samples]
        return Contents(reading.name, paths, reading.store.gather("digests").numpy(), reading.failures)

    def refuse_shared(self, other: "Contents", advice: str = "") -> None:
        shared = np.flatnonzero(np.isin(self.digests, other.digests))
        if len(shared):
            twin = other.paths[int(np.argmax(other.digests == self.digests[shared[0]]))]
            raise WhyoodError(
                f"{self.name} shares {len(shared)} of its {len(self.paths)} images with {other.name} "
                f"({self.paths[shared[0]]} is {twin}), which would bias the results: remove them{advice}"
            )


@dataclass(frozen=True)
class Scored(Contents):
    scores: dict[str, np.ndarray]
    correct: np.ndarray | None = None
    """Whether the head gives each image its label, where the labels are all among its classes."""
    embeddings: np.ndarray | None = None
    """Features of a few hundred images, for a map."""

    def without(self, other: Contents) -> Self:
        kept = ~np.isin(self.digests, other.digests)
        if not kept.any():
            raise WhyoodError(f"every image of {self.name} is also in {other.name}")
        return replace(
            self,
            paths=[path for path, keep in zip(self.paths, kept, strict=True) if keep],
            digests=self.digests[kept],
            scores={name: scores[kept] for name, scores in self.scores.items()},
            correct=None if self.correct is None else self.correct[kept],
        )


class Trial:
    """`examples` are unusual images, for the detectors that learn from some."""

    def __init__(self, panel: Panel, train: Source, examples: Source | None, resume: StrPath | None) -> None:
        if examples and not any(detector.accepts_ood for detector in panel.members):
            raise UsageError("none of these detectors learns from unusual examples: leave them out")
        self._panel, self._sources = panel, [train, examples] if examples else [train]
        self._fitted = False
        self._steps = Steps(resume, resume and _identity(panel), self._sources)

    @cached_property
    def training(self) -> list[Contents]:
        """What the detectors were fitted on."""
        return [Contents(**contents) for contents in self._record["contents"]]

    @property
    def left_out(self) -> dict[str, str]:
        return self._record["left_out"]

    @property
    def supervised(self) -> list[str]:
        """The detectors that learned from the unusual examples."""
        return self._record["supervised"]

    def score(self, source: Source, variant: Any = None, **changes: Any) -> Scored:
        """`changes` are keywords of `Panel.read`, and `variant` tells them from others when resuming."""
        return Scored(**self._steps.given(source, variant).once("scores", lambda: vars(self._score(source, changes))))

    def _score(self, source: Source, changes: dict[str, Any]) -> Scored:
        panel = self._ready
        reading = panel.read(source, **changes)
        scores = panel.score(reading.store)
        contents = Contents.of(reading)
        for name, column in scores.items():
            if not np.isfinite(column).all():
                raise WhyoodError(
                    f"{name} gives no finite score to {contents.paths[int(np.isfinite(column).argmin())]}"
                )
        if changes:
            return Scored(**vars(contents), scores=scores)
        mapped = reading.store.only(Need.FEATURES | Need.OBJECTS).take(np.argsort(contents.digests)[:_MAPPED].tolist())
        return Scored(
            **vars(contents), scores=scores, correct=_correct(panel, reading), embeddings=_embeddings(panel, mapped)
        )

    @cached_property
    def _record(self) -> dict[str, Any]:
        return self._steps.once("training", self._fit)

    @cached_property
    def _ready(self) -> Panel:
        _ = self._record  # fits, unless an earlier run did
        if not self._fitted:
            if state := self._steps.load("detectors"):
                return Panel.restore(state, self._panel.options, self._panel.members)
            self._fit()
        return self._panel

    def _fit(self) -> dict[str, Any]:
        panel, started = self._panel, time.monotonic()
        readings = [panel.read(source, fitting=True) for source in self._sources]
        panel.fit(*readings)
        self._fitted = True
        if self._steps.folder and time.monotonic() - started >= _WORTH_KEEPING:
            try:
                self._steps.save("detectors", panel.state())
            except WhyoodError as error:
                log.warning("After an interruption the detectors would be fitted again: %s", error)
        return {
            "contents": [vars(Contents.of(reading)) for reading in readings],
            "left_out": panel.left_out,
            "supervised": [name for name, detector in panel.detectors.items() if detector.uses_ood],
        }


def _identity(panel: Panel) -> list[Any]:
    """All that a panel's scores depend on, besides the images."""
    options, backbone, finder = panel.options, panel.backbone, panel.finder
    files = [Path(name) for name in (options.classes, options.detections) if isinstance(name, str)]
    models = [backbone and backbone.cache_key, finder and (finder.cache_key, finder.vocabulary)]
    detectors = [(name, detector.settings(), _own_code(detector)) for name, detector in panel.detectors.items()]
    return [models, files, options.classes, options.detections, options.probe, panel.seed, detectors]


def _own_code(detector: Detector) -> Path | None:
    """The file of a user's detector, which may change between runs."""
    kind = type(detector)
    return None if kind.__module__.startswith("whyood.") else Path(kind._score.__code__.co_filename)


def _correct(panel: Panel, reading: Reading) -> np.ndarray | None:
    own = panel.backbone.names if panel.backbone and panel.space.own else ()
    outputs = match(reading.labels, own) | match(reading.labels, tuple((name,) for name in panel.classes))
    if panel.head is None or not reading.labels or len(outputs) < len(reading.labels):
        return None
    wanted = np.array([outputs[label] for label in reading.labels])[reading.store.gather("labels").numpy()]
    return panel.complete(reading.store.signals).require("logits").argmax(1).numpy() == wanted


def _embeddings(panel: Panel, signals: Signals) -> np.ndarray | None:
    """The backbone's features, or without one each concept's best score."""
    if signals.features is not None:
        return signals.features.numpy()
    if signals.objects is None or panel.finder is None:
        return None
    rows = np.zeros((len(signals), len(panel.finder.vocabulary)), np.float32)
    for row, found in zip(rows, signals.objects, strict=True):
        np.maximum.at(row, found.concepts, found.scores)
    return rows

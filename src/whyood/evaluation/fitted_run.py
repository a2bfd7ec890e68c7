"""Detectors fitted once and scored on many sets, in a run that can be resumed."""

import logging
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from whyood.detectors import Detector
from whyood.ensemble.class_space import match_outputs
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation.resume import Checkpoints
from whyood.extraction.image_set import ImageSet
from whyood.extraction.inputs import Change
from whyood.images import Source
from whyood.io.atomic import StrPath, expand_home
from whyood.models.opening import Models
from whyood.signals.signals import Need, Signals

log = logging.getLogger(__name__)

# A fit that takes fewer seconds is quicker to repeat than it is worth keeping.
_WORTH_KEEPING = 60
_MAPPED = 400
_STEPS_VERSION = 2  # of what a kept step holds


@dataclass(frozen=True)
class SetContents:
    """The readable images of a set, and the path and error of each other one."""

    name: str
    paths: list[str]
    digests: np.ndarray
    failures: list[tuple[str, str]]

    @staticmethod
    def of(images: ImageSet) -> SetContents:
        """List the contents of a set that has been read."""
        paths = images.list_column("path")
        return SetContents(images.name, paths, images.store.gather("digests").numpy(), images.failures)

    def refuse_shared(self, other: SetContents, advice: str = "") -> None:
        """Raise WhyoodError if an image is also in `other`."""
        shared = np.flatnonzero(np.isin(self.digests, other.digests))
        if len(shared):
            twin = other.paths[int(np.argmax(other.digests == self.digests[shared[0]]))]
            raise WhyoodError(
                f"{self.name} shares {len(shared)} of its {len(self.paths)} images with {other.name} "
                f"({self.paths[shared[0]]} is {twin}), which would bias the results: remove them{advice}"
            )


@dataclass(frozen=True)
class ScoredSet(SetContents):
    """A set's contents, with each detector's scores."""

    scores: dict[str, np.ndarray]
    correct: np.ndarray | None = None
    """Whether the head gives each image its label, where the labels are all among its classes."""
    embeddings: np.ndarray | None = None
    """Features of a few hundred images, for a map."""
    confidences: np.ndarray | None = None
    """The softmax probability of each image's predicted class, where there is a head."""
    seconds: dict[str, float] = field(default_factory=dict)
    """What each detector took for an image, beyond the model's one pass."""

    def drop_shared(self, other: SetContents) -> Self:
        """Return the set without the images that are also in `other`."""
        kept = ~np.isin(self.digests, other.digests)
        if not kept.any():
            raise WhyoodError(f"every image of {self.name} is also in {other.name}")
        return replace(
            self,
            paths=[path for path, keep in zip(self.paths, kept, strict=True) if keep],
            digests=self.digests[kept],
            scores={name: scores[kept] for name, scores in self.scores.items()},
            correct=None if self.correct is None else self.correct[kept],
            confidences=None if self.confidences is None else self.confidences[kept],
        )


class FittedRun:
    """Detectors that are fitted on `train`, and on any unusual `examples`, and then score one set after another.

    Attributes:
        training: What the detectors were fitted on.
        left_out: Why each detector that "all" stood for is not used.
        supervised: The detectors that learned from the unusual examples.
        costs: What each detector reads, and the seconds that it took to fit.
    """

    def __init__(
        self, pipeline: Pipeline, train: Source, examples: Source | None, seed: int, resume: StrPath | None
    ) -> None:
        if examples and not pipeline.detectors.accepts_ood:
            raise UsageError("none of these detectors learns from unusual examples: leave them out")
        self._pipeline, self._seed = pipeline, seed
        self._sources = [train, examples] if examples else [train]
        self._ensemble: Ensemble | None = None
        self._checkpoints = Checkpoints(resume, resume and _list_dependencies(pipeline, seed), self._sources)
        record = self._checkpoints.load_or_compute("training", self._fit)
        self.training = [SetContents(**contents) for contents in record["contents"]]
        self.left_out: dict[str, str] = record["left_out"]
        self.supervised: list[str] = record["supervised"]
        self.costs: dict[str, dict[str, Any]] = record["costs"]

    def score(self, source: Source, change: Change | None = None, change_key: object = None) -> ScoredSet:
        """Score a set, perturbed by any `change`. When resuming, `change_key` tells that change from others."""
        checkpoints = self._checkpoints.extend(source, change_key)
        return ScoredSet(**checkpoints.load_or_compute("scores", lambda: vars(self._score(source, change))))

    def _score(self, source: Source, change: Change | None) -> ScoredSet:
        ensemble, models = self._load_or_fit(), self._pipeline.models
        pipeline = Pipeline.of(models, ensemble.detectors, self._pipeline.plan.rules)
        images = pipeline.read_for_scoring(source, change)
        scores, seconds, contents = {}, {}, SetContents.of(images)
        store = ensemble.add_logits_if_read(images.store)
        for name, detector in ensemble.detectors.scoring.items():
            started = time.perf_counter()
            scores[name] = detector.score(store)
            seconds[name] = (time.perf_counter() - started) / len(store)
        for name, column in scores.items():
            finite = np.isfinite(column)
            if not finite.all():
                raise WhyoodError(f"{name} gives no finite score to {contents.paths[int(finite.argmin())]}")
        if change:
            return ScoredSet(**vars(contents), scores=scores)
        mapped = images.store.only(Need.FEATURES | Need.OBJECTS).sort_by_digest().take(slice(_MAPPED))
        return ScoredSet(
            **vars(contents),
            scores=scores,
            correct=_mark_correct(ensemble, models, images),
            embeddings=_make_embeddings(models, mapped),
            confidences=_measure_confidences(ensemble, images),
            seconds=seconds,
        )

    def _load_or_fit(self) -> Ensemble:
        """Return the fitted detectors. A resumed run has none until a set is left to score."""
        if self._ensemble is None and (state := self._checkpoints.load("detectors")):
            self._ensemble = Ensemble.restore(state, list(self._pipeline.detectors.scoring.values()))
            self._ensemble.attach_network(self._pipeline.models.network)
        if self._ensemble is None:
            self._fit()
        assert self._ensemble is not None
        return self._ensemble

    def _fit(self) -> dict[str, Any]:
        """Fit the detectors, and return what a resumed run must know of that."""
        started = time.monotonic()
        sets = [self._pipeline.read_for_fitting(source) for source in self._sources]
        ensemble = self._ensemble = Ensemble.fit(self._pipeline, *sets, seed=self._seed, keep_images=False)
        if self._checkpoints.folder and time.monotonic() - started >= _WORTH_KEEPING:
            try:
                self._checkpoints.save("detectors", ensemble.state())
            except WhyoodError as error:
                log.warning("After an interruption the detectors would be fitted again: %s", error)
        return {
            "contents": [vars(SetContents.of(images)) for images in sets],
            "left_out": dict(ensemble.detectors.left_out),
            "supervised": [name for name, detector in ensemble.detectors.scoring.items() if detector.uses_ood],
            "costs": {
                name: {"needs": detector.describe_needs(), "fit_seconds": ensemble.fit_seconds[name]}
                for name, detector in ensemble.detectors.scoring.items()
            },
        }


def _list_dependencies(pipeline: Pipeline, seed: int) -> list[Any]:
    """List all that the scores depend on, besides the images."""
    options, backbone, finder = pipeline.models.options, pipeline.models.backbone, pipeline.models.finder
    files = [expand_home(name) for name in (options.classes, options.detections) if isinstance(name, str)]
    models = [backbone and backbone.cache_key, finder and (finder.cache_key, finder.vocabulary)]
    scoring = pipeline.detectors.scoring
    detectors = [(name, detector.settings(), _find_user_code(detector)) for name, detector in scoring.items()]
    settings = [options.classes, options.detections, options.probe, seed, pipeline.plan.rules]
    return [_STEPS_VERSION, models, files, settings, detectors]


def _find_user_code(detector: Detector) -> Path | None:
    """The file of a user's detector, which may change between runs."""
    kind = type(detector)
    return None if kind.__module__.startswith("whyood.") else Path(kind._score.__code__.co_filename)


def _mark_correct(ensemble: Ensemble, models: Models, images: ImageSet) -> np.ndarray | None:
    """Tell for each image whether the head gives it its label, if all the labels are among the head's classes."""
    space, labels = ensemble.space, images.labels
    outputs = match_outputs(labels, space, models.backbone)
    if space.head is None or not labels or len(outputs) < len(labels):
        return None
    wanted = np.array([outputs[label] for label in labels])[images.store.gather("labels").numpy()]
    return images.store.with_logits(space.head).gather("logits").argmax(1).numpy() == wanted


def _measure_confidences(ensemble: Ensemble, images: ImageSet) -> np.ndarray | None:
    if (head := ensemble.space.head) is None:
        return None
    batches = images.store.only(Need.FEATURES).batches()
    return np.concatenate([head(batch.require("features")).double().softmax(1).amax(1) for batch in batches])


def _make_embeddings(models: Models, signals: Signals) -> np.ndarray | None:
    """The backbone's features, or without one each concept's best score."""
    if signals.features is not None:
        return signals.features.numpy()
    if signals.objects is None or models.finder is None:
        return None
    rows = np.zeros((len(signals), len(models.finder.vocabulary)), np.float32)
    for row, found in zip(rows, signals.objects, strict=True):
        np.maximum.at(row, found.concepts, found.scores)
    return rows

"""Finding the odd images within one uncleaned set, each scored by a fit that left it and its group out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from whyood import progress
from whyood.detectors.auto.isolation import score_isolation
from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import WhyoodError
from whyood.extraction.image_set import ImageSet
from whyood.extraction.plan import ExtractionPlan
from whyood.extraction.record import Record
from whyood.images import Source
from whyood.images.preview import Preview
from whyood.images.sources import Column
from whyood.monitor.calibrating import require_images, score_normal_images
from whyood.monitor.facts import describe_fit
from whyood.monitor.fitted import FittedMonitor, combine_scores
from whyood.monitor.gallery import Gallery
from whyood.monitor.grouping import LEAST_GROUPS, group_images
from whyood.monitor.threshold import Threshold
from whyood.results.builder import ResultsBuilder
from whyood.results.calibration import Calibration
from whyood.results.results import Results, add_explanations, choose_rows_to_explain
from whyood.results.run_info import RunInfo
from whyood.results.verdicts import Verdicts
from whyood.signals.groups import count_groups, take_from_each_group
from whyood.signals.store import Store

_FOLDS = 5
# Foreign images of one kind make each other look normal. So each round fits without the images that are most cut
# off from the bulk of the set, or were oddest in the round before.
_ROUNDS, _TRIMMED = 3, 0.15
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Screening:
    """The settings of a search within one set, where a p-value is an image's rank in the set."""

    pipeline: Pipeline
    rate: float
    seed: int
    thumbnails: bool

    def run(self, preview: Preview, groups: Column | None, ood: ImageSet | None, explain: int) -> Results:
        """Judge every image of the previewed source, and explain `explain` of the flagged ones."""
        source = preview.source
        images = self.pipeline.read_for_fitting(source, thumbnails=self.thumbnails)
        images = group_images(images, groups, self.rate, self.pipeline)
        store = images.store
        require_images(images.name, len(store), count_groups(store), LEAST_GROUPS)
        folds = _split_into_folds(store, self.seed)
        monitors, columns = self._fit_folds(images, ood, folds)

        first = monitors[0]
        facts = describe_fit(first.ensemble, self.pipeline, preview, images, ood)
        facts["Method"] = f"each image scored by one of {_FOLDS} fits without it"
        run = RunInfo(images.name, first.calibration, self.rate, None, facts, images.skipped)
        builder = ResultsBuilder(
            run, first.ensemble.detectors.scoring, explain=explain, roi=self.pipeline.plan.rules.roi
        )
        store = store.with_columns(labels=None)  # they index the set's labels, and not each fit's classes
        builder.add(images.inputs, store.signals, self._judge_folds(store, monitors, folds, columns))
        results = builder.finish()

        rows = choose_rows_to_explain(results, explain)
        store_rows = np.cumsum(images.inputs["error"].is_null().to_numpy())[rows] - 1
        pictures = self._get_pictures(source, store, dict(zip(rows, store_rows.tolist(), strict=True)))
        explanations = {}
        with progress.task("Explaining", len(rows)) as advance:
            for row, store_row in zip(rows, store_rows.tolist(), strict=True):
                monitor = next(monitor for monitor, fold in zip(monitors, folds, strict=True) if store_row in fold)
                explanations[row] = monitor.explain(
                    store.take([store_row]), pictures.get(row), self.rate, self.pipeline.plan
                )
                advance(1)
        return add_explanations(results, explanations)

    def _fit_folds(
        self, images: ImageSet, ood: ImageSet | None, folds: list[Tensor]
    ) -> tuple[list[FittedMonitor], np.ndarray]:
        """Return a monitor fitted without each fold, and the detectors' scores of every image under its own."""
        store = images.store
        isolation = np.zeros(len(store)) if store.signals.features is None else score_isolation(store, self.seed)
        scores = isolation
        with progress.task("Fitting", _FOLDS * _ROUNDS) as advance:
            for _ in range(_ROUNDS):
                suspicion = np.maximum(_rank(scores), _rank(isolation))
                trusted = torch.from_numpy(np.flatnonzero(suspicion <= np.quantile(suspicion, 1 - _TRIMMED)))
                parts = [images.with_store(store.subset(trusted[~torch.isin(trusted, fold)])) for fold in folds]
                ensembles = self._fit_ensembles(parts, ood, advance)
                columns = np.zeros((len(store), len(ensembles[0].detectors.scoring)))
                for ensemble, fold in zip(ensembles, folds, strict=True):
                    columns[fold.numpy()] = score_normal_images(ensemble, store.subset(fold))
                fusion = Fusion.fit(columns) if columns.shape[1] > 1 else None
                scores = combine_scores(columns, fusion).numpy()

        ranked = slice(None) if images.in_stretches else np.asarray(take_from_each_group(store).rows)
        threshold = Threshold(Calibration.of(scores[ranked], ranks_within_set=True))
        monitors, no_digests = [], np.zeros(0, np.int64)
        for ensemble, part in zip(ensembles, parts, strict=True):
            gallery = Gallery.of(part, self.seed, pictures=self.thumbnails)
            monitors.append(FittedMonitor(ensemble, fusion, threshold, gallery, no_digests, no_digests))
        return monitors, columns

    def _fit_ensembles(
        self, parts: list[ImageSet], ood: ImageSet | None, advance: Callable[[int], None]
    ) -> list[Ensemble]:
        """Fit an ensemble on each part, and keep in all of them only the detectors that suited every part."""
        fitted = []
        for part in parts:
            fitted.append(Ensemble.fit(self.pipeline, part, ood, seed=self.seed, keep_images=self.thumbnails))
            advance(1)
        left_out = {name: reason for ensemble in fitted for name, reason in ensemble.detectors.left_out.items()}
        for name, reason in left_out.items():
            fitted = [replace(ensemble, detectors=ensemble.detectors.leave_out(name, reason)) for ensemble in fitted]
        return fitted

    def _judge_folds(
        self, store: Store, monitors: list[FittedMonitor], folds: list[Tensor], columns: np.ndarray
    ) -> Verdicts:
        """Judge each fold by its own monitor, and return the verdicts in the order of the store."""
        parts = []
        for monitor, fold in zip(monitors, folds, strict=True):
            for rows in fold.split(_ROWS_AT_ONCE):
                rate = max(self.rate, 1 / monitor.calibration.steps)
                parts.append(monitor.judge(store.take(rows), rate, columns[rows.numpy()]))
        return Verdicts.join(parts, torch.cat(folds).argsort().numpy())

    def _get_pictures(self, source: Source, store: Store, store_rows: dict[int, int]) -> dict[int, bytes | None]:
        """Return a picture for each of some input rows: its thumbnail, or where none was made, one read again."""
        if store.signals.thumbnails is not None:
            return {row: store.signals.thumbnails[store_row] for row, store_row in store_rows.items()}
        plan, digests = (
            ExtractionPlan(None, None, self.pipeline.plan.rules, pictures=True),
            store.gather("digests"),
        )
        pictures = {}
        with suppress(WhyoodError):  # a generator can't be read twice
            for row, sample in enumerate(islice(source, max(store_rows, default=-1) + 1)):
                if row in store_rows:
                    record = Record(sample, digest=digests[store_rows[row]])
                    plan.read(record)
                    plan.prepare(record)
                    pictures[row] = record.picture
        return pictures


def _split_into_folds(store: Store, seed: int) -> list[Tensor]:
    folds = []
    for left in range(_FOLDS, 1, -1):
        store, held = store.split(1 / left, seed)
        folds.append(held.rows)
    return [rows for rows in (*folds, store.rows) if rows is not None]


def _rank(values: np.ndarray) -> np.ndarray:
    """Count the values below each."""
    return np.searchsorted(np.sort(values), values)

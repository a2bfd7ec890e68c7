"""Finding the odd images within one uncleaned set, each scored by a fit that left it and its group out."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from whyood import progress
from whyood.detectors.auto.isolation import isolation
from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Panel
from whyood.extraction.image_set import Reading
from whyood.images import Sample
from whyood.monitor import facts
from whyood.monitor.fitted import Judge, combined, score_columns
from whyood.monitor.fitting import LEAST_TO_FIT, grouped, require_images
from whyood.monitor.gallery import Gallery
from whyood.results.builder import Collector
from whyood.results.calibration import Calibration, least_needed
from whyood.results.explanation import Explanation
from whyood.results.results import Results, Run
from whyood.signals.duplicates import count_groups, one_a_group
from whyood.signals.store import Store

FOLDS = 5
# Foreign images of one kind vouch for each other. So each round fits without the images that are most cut off
# from the bulk of the set, or were oddest in the round before.
_ROUNDS, _TRIMMED = 3, 0.15
_AT_ONCE = 64


def least_to_screen(rate: float) -> int:
    return max(least_needed(rate) + 1, 2 * LEAST_TO_FIT)


def screen(panel: Panel, images: Reading, ood: Reading | None, rate: float) -> Results:
    """A p-value here is an image's rank within the set."""
    images = grouped(images)
    store = images.store
    require_images(images.name, len(store), count_groups(store), least_to_screen(rate), rate)
    folds = _folds(store, panel.seed)
    scores = cut_off = np.zeros(len(store)) if store.signals.features is None else isolation(store, panel.seed)
    with progress.task("Fitting", FOLDS * _ROUNDS) as advance:
        for _ in range(_ROUNDS):
            suspect = np.maximum(*(np.searchsorted(np.sort(values), values) for values in (scores, cut_off)))
            usable = torch.from_numpy(np.flatnonzero(suspect <= np.quantile(suspect, 1 - _TRIMMED)))
            fits = [images.using(store.subset(usable[~torch.isin(usable, rows)])) for rows in folds]
            panels = []
            for fit in fits:
                panels.append(panel.unfitted().fit(fit, ood))
                advance(1)
            columns = _columns(panels, store, folds)
            fusion = Fusion.fit(columns) if columns.shape[1] > 1 else None
            scores = combined(columns, fusion)

    calibration, nothing = Calibration.of(scores[one_a_group(store)], own=True), np.zeros(0)
    galleries = [Gallery.of(fit, panel.seed, pictures=True) for fit in fits]
    judges = [Judge(p, fusion, calibration, g, nothing, nothing) for p, g in zip(panels, galleries, strict=True)]
    about = facts.of_fit(judges[0], images, ood) | {"Method": f"each image scored by one of {FOLDS} fits without it"}
    run = Run(images.name, calibration, rate, None, about, len(images.skipped))
    return _collected(Collector(run, list(panels[0].detectors)), images, judges, folds, columns, rate)


def _folds(store: Store, seed: int) -> list[Tensor]:
    folds = []
    for left in range(FOLDS, 1, -1):
        store, held = store.split(1 / left, seed)
        folds.append(held.rows)
    return [rows for rows in (*folds, store.rows) if rows is not None]


def _columns(panels: list[Panel], store: Store, folds: list[Tensor]) -> np.ndarray:
    """The scores of the detectors that suited every fold."""
    left_out = {name: why for panel in panels for name, why in panel.left_out.items()}
    for panel in panels:
        panel.left_out = left_out
        panel.detectors = {name: detector for name, detector in panel.detectors.items() if name not in left_out}
    columns = np.zeros((len(store), len(panels[0].detectors)))
    for panel, rows in zip(panels, folds, strict=True):
        columns[rows.numpy()] = score_columns(panel, store.subset(rows))
    return columns


def _collected(
    collector: Collector, images: Reading, judges: list[Judge], folds: list[Tensor], columns: np.ndarray, rate: float
) -> Results:
    store, rows = images.store.with_columns(labels=None), []
    for row, (sample, error) in enumerate(zip(images.inputs, images.errors, strict=True)):
        collector.fail(row, sample, error) if error else rows.append(row)
    places = {row: place for place, row in enumerate(rows)}

    def explain(judge: Judge, row: int, _: Sample) -> Explanation:
        signals = store.take([places[row]])
        return judge.explain(signals, signals.thumbnails and signals.thumbnails[0], rate)  # type: ignore[arg-type]

    for judge, fold in zip(judges, folds, strict=True):
        for part in fold.split(_AT_ONCE):
            signals, own = store.take(part), [rows[place] for place in part.tolist()]
            verdicts = judge.verdicts(signals, rate, columns[part.numpy()])
            collector.add(own, [images.inputs[row] for row in own], signals, verdicts, partial(explain, judge))
            collector.end_batch()
    return collector.finish()

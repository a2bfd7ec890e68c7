"""Fitting on every normal image, and scoring each as if its group had been left out."""

from dataclasses import replace

import numpy as np
import torch

from whyood.detectors import Detector
from whyood.ensemble.class_space import choose_class_space
from whyood.ensemble.detector_set import DetectorSet
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import Pipeline
from whyood.extraction.image_set import ImageSet
from whyood.signals.signals import Need
from whyood.signals.store import Store

_FOLDS = 10


def can_leave_out(detectors: DetectorSet, store: Store) -> bool:
    """Tell whether every scoring detector can afford `fit_and_score_left_out`."""
    width = 1 if store.signals.features is None else store.signals.features.shape[1]
    return all(width <= detector.left_out_up_to for detector in detectors.scoring.values())


def fit_and_score_left_out(
    pipeline: Pipeline, normal: ImageSet, scored: Store, *, seed: int, keep_images: bool
) -> tuple[Ensemble, np.ndarray]:
    """Fit on `normal`, and return the ensemble with its scores (images, detectors) of the rows `scored`.

    A detector without a formula for this is fitted again without each tenth of the groups, and so is a probe that
    it reads.
    """
    models = pipeline.models
    space, store = choose_class_space(normal, models, needed=pipeline.detectors.needs_classes, seed=seed)
    ensemble = Ensemble(pipeline.detectors, space, seed, keep_images).fit_copy(store, pipeline)
    scoring = ensemble.detectors.scoring
    others = {name: detector for name, detector in scoring.items() if "score_left_out" not in vars(type(detector))}
    with_logits = scored.with_logits(space.head) if space.is_model_head else scored
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        columns = {
            name: np.empty(len(scored)) if name in others else detector.score_left_out(with_logits).numpy()
            for name, detector in scoring.items()
        }

    folds, refitted = scored.gather("groups") % _FOLDS, replace(ensemble, detectors=DetectorSet(others))
    for fold in folds.unique().tolist() if others else ():
        rest = (store.gather("groups") % _FOLDS != fold).nonzero()[:, 0]
        part, rows = store.subset(rest), (folds == fold).nonzero()[:, 0]
        if space.head and not space.is_model_head and any(map(_reads_head, others.values())):
            without = normal.with_store(normal.store.subset(rest))
            probed, part = choose_class_space(without, models, needed=True, seed=seed)
            refitted = replace(refitted, space=probed)
        unlabelled = scored.subset(rows).with_columns(labels=None)
        for name, scores in refitted.fit_copy(part, pipeline).score(unlabelled).items():
            columns[name][rows.numpy()] = scores
    return ensemble, np.column_stack(list(columns.values()))


def _reads_head(detector: Detector) -> bool:
    return bool((detector.needs | detector.wants) & (Need.LOGITS | Need.HEAD))

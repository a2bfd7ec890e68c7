"""Fitting a monitor and calibrating it, so that a p-value means what it says."""

from dataclasses import dataclass

import numpy as np
import torch

from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.left_out import can_leave_out, fit_and_score_left_out
from whyood.ensemble.pipeline import Pipeline
from whyood.extraction.image_set import ImageSet
from whyood.monitor.calibrating import (
    calibrate_on_held_out,
    count_independent,
    drop_seen,
    make_threshold,
    require_finite,
    require_images,
    score_normal_images,
)
from whyood.monitor.fitted import FittedMonitor, combine_scores
from whyood.monitor.gallery import Gallery
from whyood.monitor.grouping import LEAST_GROUPS
from whyood.monitor.threshold import Threshold
from whyood.monitor.updating import add_examples, refuse_shared
from whyood.results.calibration import count_needed, count_to_hold_out
from whyood.signals.duplicates import group_duplicates
from whyood.signals.groups import count_groups, take_from_each_group
from whyood.signals.signals import Signals
from whyood.signals.store import Store

LEAST_TO_FIT = 10
_LEAST_TO_FUSE, _MOST_TO_FUSE, _FUSION_SHARE = 5, 1000, 0.15
_MOST_LEFT_OUT = 5000  # images, unless there are more groups
_PLENTY = 20_000  # groups, from which holding some out costs no detector anything


@dataclass(frozen=True)
class Fit:
    """The settings of one fit. The normal and the calibration images have been through `group_images`."""

    pipeline: Pipeline
    rate: float
    seed: int
    thumbnails: bool

    def run(self, normal: ImageSet, calibration: ImageSet | None, ood: ImageSet | None) -> FittedMonitor:
        """Fit on `normal`, and calibrate on `calibration`, or else on `normal` too.

        Detectors that learn from unusual examples get `ood`. Where there is none, the monitor learns from them.
        """
        refuse_shared(normal, ood)
        if ood is None or self.pipeline.detectors.accepts_ood:
            return self._fit(normal, calibration, ood)
        return add_examples(self._fit(normal, calibration, None), ood, self.rate)[0]

    def _fit(self, normal: ImageSet, calibration: ImageSet | None, ood: ImageSet | None) -> FittedMonitor:
        groups = count_groups(normal.store)
        if calibration is not None:
            require_images(normal.name, len(normal.store), len(normal.store), LEAST_GROUPS)
            return self._fit_apart(normal, normal.store, self._keep_unrelated(calibration, normal), ood, is_fresh=True)
        require_images(normal.name, len(normal.store), groups, LEAST_GROUPS)
        if groups < _PLENTY and ood is None and can_leave_out(self.pipeline.detectors, normal.store):
            return self._fit_on_all(normal)
        enough = groups >= count_needed(self.rate) + LEAST_TO_FIT
        count = min(count_to_hold_out(groups, self.rate), groups - LEAST_TO_FIT) if enough else groups // 3
        rest, held = _draw_groups(normal.store, count, self.seed)
        return self._fit_apart(normal, rest, normal.with_store(held), ood, is_fresh=False)

    def _fit_on_all(self, normal: ImageSet) -> FittedMonitor:
        count = count_independent(normal, self.rate)
        scored = take_from_each_group(normal.store, max(_MOST_LEFT_OUT, count))
        ensemble, columns = fit_and_score_left_out(
            self.pipeline, normal, scored, seed=self.seed, keep_images=self.thumbnails
        )
        require_finite(ensemble, columns, scored)
        fusion = Fusion.fit(columns) if columns.shape[1] > 1 else None
        scores = combine_scores(columns, fusion)
        threshold = make_threshold(ensemble, scored, scores, count, self.rate, interpolated=True)
        return self._assemble(normal, ensemble, fusion, threshold, [normal.store], scored)

    def _fit_apart(
        self, normal: ImageSet, rest: Store, held: ImageSet, ood: ImageSet | None, *, is_fresh: bool
    ) -> FittedMonitor:
        # Several detectors are put on one scale by images that they weren't fitted on, and that don't calibrate.
        # A classifier is too sure of its training images, so fresh images that can be spared are better.
        for_fusion = None
        if len(self.pipeline.detectors.scoring) > 1:
            groups = count_groups(held.store)
            spare = min(groups // 3, groups - count_needed(self.rate)) if is_fresh else 0
            if spare >= 3 * _LEAST_TO_FUSE:
                kept, for_fusion = _draw_groups(held.store, min(spare, _MOST_TO_FUSE), self.seed)
                held = held.with_store(kept)
            else:
                groups = count_groups(rest)
                wanted = np.clip(round(_FUSION_SHARE * groups), _LEAST_TO_FUSE, _MOST_TO_FUSE)
                rest, for_fusion = rest.split(0, self.seed, least=min(int(wanted), groups // 2))

        part = normal.with_store(rest)
        ensemble = Ensemble.fit(self.pipeline, part, ood, seed=self.seed, keep_images=self.thumbnails)
        fusion = None
        if for_fusion and len(ensemble.detectors.scoring) > 1:
            fusion = Fusion.fit(score_normal_images(ensemble, for_fusion))
        threshold = calibrate_on_held_out(ensemble, fusion, held, self.rate)
        return self._assemble(normal, ensemble, fusion, threshold, [rest, *filter(None, [for_fusion])], held.store)

    def _assemble(
        self,
        normal: ImageSet,
        ensemble: Ensemble,
        fusion: Fusion | None,
        threshold: Threshold,
        fitted: list[Store],
        calibrated: Store,
    ) -> FittedMonitor:
        return FittedMonitor(
            ensemble,
            fusion,
            threshold,
            Gallery.of(normal, self.seed, pictures=self.thumbnails),
            fitted=torch.cat([store.gather("digests") for store in fitted]).unique().numpy(),
            held_out=calibrated.gather("digests").unique().numpy(),
        )

    def _keep_unrelated(self, calibration: ImageSet, normal: ImageSet) -> ImageSet:
        """Drop the calibration images that are in a group with a normal image."""
        sides, by_features = (normal.store.signals, calibration.store.signals), self.pipeline.detectors.reads_backbone
        compared = (Signals(s.features if by_features else None, grey16=s.grey16, digests=s.digests) for s in sides)
        groups = group_duplicates(Store.collect(batch for side in compared for batch in Store(side).batches()))
        if len(groups.unique()) < count_groups(normal.store) / 2:  # frames of one still scene, which are all alike
            groups = torch.cat([side.require("digests") for side in sides])
        seen = torch.isin(groups[len(normal.store) :], groups[: len(normal.store)])
        named_groups = set(normal.list_column("group")) - {None}
        seen |= torch.tensor([group in named_groups for group in calibration.list_column("group")])
        return drop_seen(calibration, seen, self.rate)


def _draw_groups(store: Store, count: int, seed: int) -> tuple[Store, Store]:
    """Return the rest, and `count` random groups. Drawn evenly from the classes, they would be easier than new ones."""
    rest, drawn = store.with_columns(labels=None).split(0, seed, least=count)
    return Store(store.signals, rest.rows), Store(store.signals, drawn.rows)

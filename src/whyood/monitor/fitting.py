"""Splitting the normal images so that a p-value means what it says, and fitting a monitor on the parts."""

import logging
from dataclasses import replace

import numpy as np
import torch

from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.detector_set import DetectorSet, needs_backbone
from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import WhyoodError
from whyood.extraction.image_set import ImageSet
from whyood.monitor.fitted import FittedMonitor, combine_scores, find_among
from whyood.monitor.gallery import Gallery
from whyood.results.calibration import Calibration, count_needed, count_to_hold_out
from whyood.signals.duplicates import count_groups, group_duplicates, pick_one_per_group
from whyood.signals.signals import Signals
from whyood.signals.store import Store

log = logging.getLogger(__name__)

LEAST_TO_FIT = 10
_LEAST_TO_FUSE = 5
_FUSION_SHARE = 0.15
_MOST_TO_FUSE = 1000


def require_images(name: str, images: int, groups: int, needed: int, rate: float) -> None:
    """Raise WhyoodError if the set `name`, of `images` in `groups`, has fewer groups than are `needed` for `rate`."""
    if groups < needed:
        grouped = f", but they form {groups:,} groups of near-duplicates or related images" if groups < images else ""
        raise WhyoodError(
            f"too few images: a false-alarm rate of {rate:g} needs at least {needed:,} different ones in {name}, "
            f"which has {images:,}{grouped}"
        )


def group_images(normal: ImageSet, detectors: DetectorSet) -> ImageSet:
    """Group near-duplicates, and drop labels that only repeat the groups, as with a folder for each video."""
    store = normal.store
    if len(normal.labels) > 1 and store.signals.groups is not None:
        pairs = torch.stack([store.gather("labels"), store.gather("groups")]).unique(dim=1)
        if pairs.shape[1] == len(normal.labels):
            normal = normal.drop_labels()
    return normal.with_store(_group_store(normal.store, detectors))


def fit_monitor(
    pipeline: Pipeline,
    normal: ImageSet,
    calibration: ImageSet | None,
    ood: ImageSet | None,
    *,
    rate: float,
    seed: int,
    thumbnails: bool,
) -> FittedMonitor:
    """Fit on `normal`, which has been through `group_images`, and calibrate on `calibration` or a held-out part."""
    groups = count_groups(normal.store)
    if calibration is None:
        require_images(normal.name, len(normal.store), groups, count_needed(rate) + LEAST_TO_FIT, rate)
        rest, held = normal.store.split(0, seed, least=min(count_to_hold_out(groups, rate), groups - LEAST_TO_FIT))
    else:
        require_images(normal.name, len(normal.store), len(normal.store), LEAST_TO_FIT, rate)
        rest, held = normal.store, _keep_unrelated(calibration, normal, pipeline.detectors, rate)
    fitted = [rest.gather("digests")]

    # Several detectors are put on one scale by images that they weren't fitted on, and that don't calibrate.
    # A classifier is too sure of its training images, so calibration images that can be spared are better.
    for_fusion = None
    if len(pipeline.detectors.scoring) > 1:
        spare = 0 if calibration is None else min(count_groups(held) // 3, count_groups(held) - count_needed(rate))
        if spare >= 3 * _LEAST_TO_FUSE:
            held, for_fusion = held.split(0, seed, least=min(spare, _MOST_TO_FUSE))
            fitted.append(for_fusion.gather("digests"))
        else:
            share = round(_FUSION_SHARE * count_groups(rest))
            rest, for_fusion = rest.split(0, seed, least=min(max(share, _LEAST_TO_FUSE), _MOST_TO_FUSE))

    ensemble = Ensemble.fit(pipeline, normal.with_store(rest), ood, seed=seed, keep_images=thumbnails)
    fusion = None
    if for_fusion and len(ensemble.detectors.scoring) > 1:
        fusion = Fusion.fit(score_normal_images(ensemble, for_fusion))
    return FittedMonitor(
        ensemble,
        fusion,
        _calibrate(ensemble, fusion, held),
        Gallery.of(normal, seed, pictures=thumbnails),
        fitted=torch.cat(fitted).unique().numpy(),
        held_out=held.gather("digests").unique().numpy(),
    )


def recalibrate_monitor(monitor: FittedMonitor, fresh: ImageSet, rate: float) -> FittedMonitor:
    """Calibrate on `fresh` images, less the groups of any that the monitor was fitted on."""
    store = _group_store(fresh.store, monitor.ensemble.detectors)
    groups = store.gather("groups")
    fitted_on = torch.from_numpy(find_among(store.gather("digests").numpy(), monitor.fitted))
    held = _drop_seen(fresh.name, store, torch.isin(groups, groups[fitted_on]), rate)
    calibration = _calibrate(monitor.ensemble, monitor.fusion, held)
    return replace(monitor, calibration=calibration, held_out=held.gather("digests").unique().numpy())


def score_normal_images(ensemble: Ensemble, store: Store) -> np.ndarray:
    """Score images that set a scale or a threshold, which one score that is not finite would spoil."""
    columns = ensemble.score_columns(store)
    if not np.isfinite(columns).all():
        row, column = np.argwhere(~np.isfinite(columns))[0].tolist()
        detector, paths = list(ensemble.detectors.scoring)[column], store.take([row]).paths or [""]
        raise WhyoodError(f"{detector} gives no finite score to {paths[0]}, so no threshold can be set")
    return columns


def _calibrate(ensemble: Ensemble, fusion: Fusion | None, held: Store) -> Calibration:
    columns = score_normal_images(ensemble, held.subset(pick_one_per_group(held).tolist()))
    return Calibration.of(combine_scores(columns, fusion).numpy())


def _group_store(store: Store, detectors: DetectorSet) -> Store:
    """Group near-duplicates. The groups decide the split, so a backbone that only gives context has no say."""
    compared = store if needs_backbone(detectors.scoring.values()) else store.with_columns(features=None)
    return store.with_columns(groups=group_duplicates(compared).gather("groups"))


def _keep_unrelated(calibration: ImageSet, normal: ImageSet, detectors: DetectorSet, rate: float) -> Store:
    """Group the calibration images, and drop those that are in a group with a normal image."""
    sides = (normal.store.signals, calibration.store.signals)
    compared = (Store(Signals(side.features, grey16=side.grey16, digests=side.digests)) for side in sides)
    both = Store.collect(batch for store in compared for batch in store.batches())
    groups = _group_store(both, detectors).gather("groups")
    seen = torch.isin(groups[len(normal.store) :], groups[: len(normal.store)])
    named_groups = set(normal.list_column("group")) - {None}
    seen |= torch.tensor([group in named_groups for group in calibration.list_column("group")])
    return _drop_seen(calibration.name, _group_store(calibration.store, detectors), seen, rate)


def _drop_seen(name: str, store: Store, seen: torch.Tensor, rate: float) -> Store:
    """Return the rows that are not `seen`, if they are enough to calibrate on."""
    store = store.subset((~seen).nonzero()[:, 0])
    if seen.any():
        name = f"{name} (less {int(seen.sum()):,} that are among the images fitted on, or nearly so)"
    require_images(name, len(store), count_groups(store), count_needed(rate), rate)
    if seen.any():
        log.warning("Calibrating on %s.", name)
    return store

"""Scoring the normal images that set a threshold, and refusing those that can't."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Ensemble
from whyood.errors import UsageError, WhyoodError
from whyood.extraction.image_set import ImageSet
from whyood.monitor.fitted import FittedMonitor, combine_scores, find_among
from whyood.monitor.threshold import MOST_VIEWED, NormalViews, Threshold
from whyood.monitor.views import Views
from whyood.results.calibration import Calibration, count_needed
from whyood.signals.groups import count_groups, take_from_each_group
from whyood.signals.store import Store

log = logging.getLogger(__name__)

_COPIES_BY_CHANCE = 0.02  # more than the share of independent images that pass for copies


def require_images(name: str, images: int, groups: int, needed: int, rate: float | None = None) -> None:
    """Raise WhyoodError if the set `name`, of `images` in `groups`, has fewer than `rate` or a fit needs."""
    if groups < needed:
        grouped = f", but they form {groups:,} groups of near-duplicates or related images" if groups < images else ""
        purpose = "a fit" if rate is None else f"a false-alarm rate of {rate:g}"
        raise WhyoodError(
            f"too few images: {purpose} needs at least {needed:,} different ones in {name}, "
            f"which has {images:,}{grouped}"
        )


def count_independent(images: ImageSet, rate: float) -> int:
    """Count a set's groups. Long stretches of recording count as just enough for `rate`, if they have the frames."""
    groups = count_groups(images.store)
    return max(groups, min(count_needed(rate), len(images.store))) if images.in_stretches else groups


def score_normal_images(ensemble: Ensemble, store: Store) -> np.ndarray:
    """Score images that set a scale or a threshold."""
    columns = ensemble.score_columns(store)
    require_finite(ensemble, columns, store)
    return columns


def require_finite(ensemble: Ensemble, columns: np.ndarray, store: Store) -> None:
    """Refuse the scores (images, detectors) of `store` if one is not finite, since it would spoil a threshold."""
    if not np.isfinite(columns).all():
        row, column = np.argwhere(~np.isfinite(columns))[0].tolist()
        detector, paths = list(ensemble.detectors.scoring)[column], store.take([row]).paths or [""]
        raise WhyoodError(f"{detector} gives no finite score to {paths[0]}, so no threshold can be set")


def calibrate_on_held_out(ensemble: Ensemble, fusion: Fusion | None, held: ImageSet, rate: float) -> Threshold:
    """Set a threshold on one image from each group that nothing was fitted on; of long stretches, on every frame."""
    scored = take_from_each_group(held.store, len(held.store) if held.in_stretches else None)
    scores = combine_scores(score_normal_images(ensemble, scored), fusion)
    return make_threshold(ensemble, scored, scores, count_independent(held, rate), rate, interpolated=False)


def make_threshold(
    ensemble: Ensemble, scored: Store, scores: Tensor, count: int, rate: float, *, interpolated: bool
) -> Threshold:
    """Set a threshold on the `scores` of rows from `take_from_each_group`, which stand for `count` independent ones."""
    groups = scored.gather("groups")
    calibration = Calibration.of_groups(scores.numpy(), groups.numpy(), count, interpolated=interpolated)
    if not ensemble.detectors.reads_backbone or len(groups.unique()) < 2:
        return Threshold(calibration)
    kept = min(len(scored), max(MOST_VIEWED, 2 * count_needed(rate)))
    views = Views.read(ensemble, scored.subset(range(kept)))
    return Threshold(calibration, NormalViews(views, scores[:kept].clone(), groups[:kept].clone()))


def drop_seen(images: ImageSet, seen: Tensor, rate: float) -> ImageSet:
    """Return the images that are not `seen`, if they are enough to calibrate on."""
    name, kept = images.name, images.with_store(images.store.subset((~seen).nonzero()[:, 0]))
    if seen.any():
        name = f"{name} (less {int(seen.sum()):,} that are among the images fitted on, or nearly so)"
    require_images(name, len(kept.store), count_independent(kept, rate), count_needed(rate), rate)
    if seen.any():
        log.warning("Calibrating on %s.", name)
    return kept


def recalibrate_monitor(monitor: FittedMonitor, fresh: ImageSet, rate: float, flagging: float | None) -> FittedMonitor:
    """Calibrate on `fresh` images, less the groups of any that the monitor was fitted on, and of their copies.

    They are refused if the monitor, at the rate `flagging`, flags most of them.
    """
    held = drop_seen(fresh, _find_fitted_on(monitor, fresh), rate)
    threshold = calibrate_on_held_out(monitor.ensemble, monitor.fusion, held, rate)
    if flagging is not None:
        flagging = max(flagging, 1 / monitor.calibration.steps)
        flagged = float((monitor.calibration.p_values(threshold.calibration.scores) <= flagging).float().mean())
        if flagged > (1 + flagging) / 2:
            raise UsageError(
                f"the monitor flags {flagged:.0%} of {fresh.name}, so a threshold from there would let most unusual "
                "images pass: if they really are normal, fit a new monitor on them, or give --force"
            )
    if monitor.threshold.examples:
        threshold = threshold.learn_from(monitor.threshold.examples)
    return replace(monitor, threshold=threshold, held_out=np.union1d(monitor.held_out, held.store.gather("digests")))


def _find_fitted_on(monitor: FittedMonitor, fresh: ImageSet) -> Tensor:
    store, gallery = fresh.store, monitor.gallery
    digests, groups = store.gather("digests").numpy(), store.gather("groups")
    seen = torch.from_numpy(find_among(digests, monitor.fitted) | find_among(digests, monitor.added))
    if gallery.features is not None and store.signals.features is not None:
        held_out = torch.from_numpy(find_among(digests, monitor.held_out))
        copies = gallery.find_copies(store.gather("features")) & ~seen & ~held_out
        # A large set's gallery is a sample, which shows only its share of the copies.
        sampled = len(gallery.paths) / len(monitor.fitted)
        if sampled < 1 and copies.float().mean() > max(sampled / 2, _COPIES_BY_CHANCE):
            return torch.ones_like(seen)
        seen |= copies
    return seen if fresh.in_stretches else torch.isin(groups, groups[seen])

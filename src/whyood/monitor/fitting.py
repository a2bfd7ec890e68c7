"""Splitting the normal images so that a p-value means what it says, and fitting a `Judge` on the parts."""

import logging

import numpy as np
import torch

from whyood.detectors.numerics.fusion import Fusion
from whyood.ensemble.ensemble import Panel
from whyood.errors import WhyoodError
from whyood.extraction.image_set import Reading
from whyood.monitor.fitted import Judge, among, score_columns
from whyood.monitor.gallery import Gallery
from whyood.results.calibration import Calibration, least_needed, to_hold_out
from whyood.signals.duplicates import count_groups, with_groups
from whyood.signals.signals import Signals
from whyood.signals.store import Store

log = logging.getLogger(__name__)

LEAST_TO_FIT = 10
_LEAST_TO_FUSE = 5
_FUSION_SHARE = 0.15
_MOST_TO_FUSE = 1000


def require_images(name: str, images: int, groups: int, needed: int, rate: float) -> None:
    if groups < needed:
        grouped = f", but they form {groups:,} groups of near-duplicates or related images" if groups < images else ""
        raise WhyoodError(
            f"too few images: a false-alarm rate of {rate:g} needs at least {needed:,} different ones in {name}, "
            f"which has {images:,}{grouped}"
        )


def grouped(normal: Reading) -> Reading:
    """With near-duplicates grouped, and without labels that only repeat the groups, as with a folder a video."""
    store = normal.store
    if normal.labels and store.signals.groups is not None and len(normal.labels) > 1:
        pairs = torch.stack([store.gather("labels"), store.gather("groups")]).unique(dim=1)
        if pairs.shape[1] == len(normal.labels):
            normal = normal.unlabelled()
    return normal.using(with_groups(normal.store))


def fit_judge(panel: Panel, normal: Reading, calibration: Reading | None, ood: Reading | None, rate: float) -> Judge:
    """`normal` must have been `grouped`."""
    seed, groups = panel.seed, count_groups(normal.store)
    if calibration is None:
        require_images(normal.name, len(normal.store), groups, least_needed(rate) + LEAST_TO_FIT, rate)
        rest, held = normal.store.split(0, seed, least=min(to_hold_out(groups, rate), groups - LEAST_TO_FIT))
    else:
        require_images(normal.name, len(normal.store), len(normal.store), LEAST_TO_FIT, rate)
        rest, held = normal.store, _apart(calibration, normal, rate)
    fitted = [rest.gather("digests")]

    # Several detectors are put on one scale by images that they weren't fitted on, and that don't calibrate.
    # A classifier is too sure of its training images, so calibration images that can be spared are better.
    scale = None
    if len(panel.detectors) > 1:
        spare = 0 if calibration is None else min(count_groups(held) // 3, count_groups(held) - least_needed(rate))
        if spare >= 3 * _LEAST_TO_FUSE:
            held, scale = held.split(0, seed, least=min(spare, _MOST_TO_FUSE))
            fitted.append(scale.gather("digests"))
        else:
            share = round(_FUSION_SHARE * count_groups(rest))
            rest, scale = rest.split(0, seed, least=min(max(share, _LEAST_TO_FUSE), _MOST_TO_FUSE))

    panel.fit(normal.using(rest), ood)
    fusion = Fusion.fit(score_columns(panel, scale)) if scale and len(panel.detectors) > 1 else None
    gallery = Gallery.of(normal, seed, pictures=panel.keep_images)
    nothing = np.zeros(0)
    judge = Judge(panel, fusion, Calibration.of(nothing), gallery, torch.cat(fitted).unique().numpy(), nothing)
    return judge.calibrated_on(held)


def recalibrated(judge: Judge, calibration: Reading, rate: float) -> Judge:
    store = with_groups(calibration.store)
    seen = torch.from_numpy(among(store.gather("digests").numpy(), judge.fitted))
    groups = store.gather("groups")
    return judge.calibrated_on(_without(calibration.using(store), torch.isin(groups, groups[seen]), rate))


def _apart(calibration: Reading, normal: Reading, rate: float) -> Store:
    """The calibration images, grouped, less those in a group with a normal image."""
    sides = (normal.store.signals, calibration.store.signals)
    named = {sample.group for sample in normal.samples} - {None}
    both = Store.collect(
        part
        for signals in sides
        for part in Store(Signals(signals.features, sketches=signals.sketches, digests=signals.digests)).batches()
    )
    groups = with_groups(both).gather("groups")
    seen = torch.isin(groups[len(normal.store) :], groups[: len(normal.store)])
    seen |= torch.tensor([sample.group in named for sample in calibration.samples])
    return _without(calibration.using(with_groups(calibration.store)), seen, rate)


def _without(calibration: Reading, seen: torch.Tensor, rate: float) -> Store:
    store, name = calibration.store, calibration.name
    by_content = store.gather("digests").argsort(stable=True)
    store = store.subset(by_content[~seen[by_content]])
    if seen.any():
        name = f"{name} (less {int(seen.sum()):,} that are among the images fitted on, or nearly so)"
    require_images(name, len(store), count_groups(store), least_needed(rate), rate)
    if seen.any():
        log.warning("Calibrating on %s.", name)
    return store

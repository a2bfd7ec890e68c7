"""Teaching a fitted monitor more normal images and known unusual ones, without the images that it was fitted on."""

from dataclasses import replace

import numpy as np
import torch

from whyood.errors import UsageError, WhyoodError, join_first
from whyood.extraction.image_set import NO_LABEL, ImageSet
from whyood.monitor.calibrating import score_normal_images
from whyood.monitor.examples import MOST_EXAMPLES, Examples
from whyood.monitor.fitted import FittedMonitor, combine_scores
from whyood.monitor.gallery import Gallery
from whyood.monitor.threshold import NormalViews, Threshold
from whyood.monitor.views import Views
from whyood.results.calibration import Calibration
from whyood.results.summary import format_count, format_percent
from whyood.signals.duplicates import group_duplicates
from whyood.signals.groups import take_from_each_group
from whyood.signals.signals import Need
from whyood.signals.store import Store


def update_monitor(
    before: FittedMonitor, normal: ImageSet | None, ood: ImageSet | None, rate: float, catch: float | None
) -> tuple[FittedMonitor, float, dict[str, str]]:
    """Return the monitor that has learned from the images, its false-alarm rate, and what has changed, in words."""
    refuse_shared(normal, ood)
    monitor, changes = before, {}
    if normal:
        monitor, changes["Added as normal"] = add_normal(monitor, normal, rate)
    if ood:
        monitor, changes["Added as unusual"] = add_examples(monitor, ood, rate)
    new_rate = rate if catch is None else monitor.threshold.find_rate_to_catch(catch)
    old, new = before.calibration.threshold(rate), monitor.calibration.threshold(new_rate)
    changes["Threshold"] = f"stays at {old:.4g}" if old == new else f"was {old:.4g}, and is now {new:.4g}"
    if new_rate != rate:
        changes["False alarms"] = f"were {format_percent(rate)}, and are now {format_percent(new_rate)}"
    return monitor, new_rate, changes


def refuse_shared(normal: ImageSet | None, ood: ImageSet | None) -> None:
    """Raise WhyoodError if an image is given both as normal and as unusual."""
    if normal and ood and (both := torch.isin(ood.store.gather("digests"), normal.store.gather("digests"))).any():
        shared = join_first(np.array(ood.list_column("path"))[both.numpy()])
        raise WhyoodError(f"{ood.name} has images that are also in {normal.name}, as normal: {shared}")


def add_normal(monitor: FittedMonitor, images: ImageSet, rate: float) -> tuple[FittedMonitor, str]:
    """Add normal images, and say what came of it. The detectors learn from those that are flagged.

    The threshold stands, since corrections are no fair sample of normal images.
    """
    store = images.store.with_columns(groups=group_duplicates(images.store))
    digests, flagged = store.gather("digests"), _find_flagged(monitor, store, rate)
    ensemble, threshold = monitor.ensemble, monitor.threshold
    change = f"{format_count(len(store), 'image')} from {images.name}"
    if not monitor.calibration.reaches(rate):
        threshold = _calibrate_on_more(monitor, store)
        change += ", which also calibrate, since the monitor had too few for verdicts"
    else:
        change += f"; {int(flagged.sum()):,} of them were flagged, and now pass"
        if flagged.any():
            ensemble, unable = ensemble.add_normal(store.take(flagged.nonzero()[:, 0]))
            change += f"; {join_first(unable)} can't learn to pass images like them" if unable else ""
    if threshold.examples and (retracted := torch.isin(threshold.examples.digests, digests)).any():
        threshold = threshold.learn_from(threshold.examples.keep(~retracted))
        change += f"; {int(retracted.sum()):,} are no longer unusual examples"
    gallery = Gallery.of(images.with_store(store), ensemble.seed, pictures=monitor.gallery.thumbnails is not None)
    gallery, added = monitor.gallery.add(gallery), np.union1d(monitor.added, digests.numpy())
    return replace(monitor, ensemble=ensemble, threshold=threshold, gallery=gallery, added=added), change


def add_examples(monitor: FittedMonitor, images: ImageSet, rate: float) -> tuple[FittedMonitor, str]:
    """Add known unusual images, whose labels are their kinds, and say how many the monitor had missed."""
    store, ensemble, earlier = images.store.with_columns(labels=None), monitor.ensemble, monitor.threshold.examples
    if not ensemble.detectors.reads_backbone:
        raise UsageError(f"{join_first(ensemble.detectors.scoring)} can't learn from these examples, without features")
    if (count := len(store) + len(earlier or ())) > MOST_EXAMPLES:
        raise WhyoodError(f"a monitor keeps at most {MOST_EXAMPLES:,} unusual examples, not {count:,}: give fewer")
    examples = Examples(
        Views.read(ensemble, store),
        combine_scores(score_normal_images(ensemble, store), monitor.fusion).clone(),
        [None if label == NO_LABEL else label for label in images.list_column("label")],
        store.gather("digests").clone(),
        group_duplicates(store, join_still=False),
    )
    missed = int((~_find_flagged(monitor, store, rate)).sum())
    threshold = monitor.threshold.learn_from(earlier.add(examples) if earlier else examples)
    change = f"{format_count(len(store), 'image')} from {images.name}; {missed:,} of them were missed"
    return replace(monitor, threshold=threshold), change


def _find_flagged(monitor: FittedMonitor, store: Store, rate: float) -> torch.Tensor:
    p_values = [monitor.judge(batch, rate).p_values for batch in store.with_columns(labels=None).batches()]
    return torch.from_numpy(np.concatenate(p_values) <= rate)


def _calibrate_on_more(monitor: FittedMonitor, store: Store) -> Threshold:
    """Add to the calibration one image from each group that is new to the monitor."""
    threshold, store = monitor.threshold, take_from_each_group(store).with_columns(labels=None)
    store = store.subset(np.flatnonzero(~monitor.recognise(store.only(Need.NOTHING).take(slice(None)))[0]).tolist())
    if not len(store):
        return threshold
    scores, old = combine_scores(score_normal_images(monitor.ensemble, store), monitor.fusion), threshold.calibration
    images, highest = (old.images or len(old)) + len(scores), max(old.limit, float(scores.max()))
    calibration = Calibration(np.sort(np.append(old.scores, scores)), False, old.interpolated, images, highest)
    if normal := threshold.normal:
        normal = NormalViews(
            Views.join([normal.views, Views.read(monitor.ensemble, store)]),
            torch.cat([normal.scores, scores]),
            torch.cat([normal.groups, store.gather("groups") + 1 + normal.groups.max()]),
        )
    threshold = replace(threshold, calibration=calibration, normal=normal)
    return threshold.learn_from(threshold.examples) if threshold.examples else threshold

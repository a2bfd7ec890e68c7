"""What a monitor was fitted on and with, in words, for its summary and its reports."""

from whyood.ensemble.ensemble import Ensemble
from whyood.errors import join_first
from whyood.extraction.image_set import ImageSet
from whyood.models.opening import Models
from whyood.models.runtime.devices import format_dtype
from whyood.monitor.fitted import FittedMonitor
from whyood.results.summary import format_count, format_percent
from whyood.signals.duplicates import count_groups


def describe_fit(ensemble: Ensemble, models: Models, normal: ImageSet, ood: ImageSet | None) -> dict[str, str]:
    """Describe the model, the detectors and the images of a fit."""
    detectors, space, images = ensemble.detectors, ensemble.space, len(normal.store)
    groups = count_groups(normal.store)
    facts = {"Normal images": f"{images:,} from {normal.name}" + (f", in {groups:,} groups" if groups < images else "")}
    if normal.skipped:
        facts["Skipped"] = f"{format_count(normal.skipped, 'file')}, as not images"
    if models.backbone:
        network = models.backbone.network
        precision = format_dtype(network.dtype)
        facts |= {"Model": f"{models.backbone.origin.name}, in {precision}", "Input": str(network.preprocess)}
    if models.finder:
        facts["Concepts"] = join_first(models.finder.vocabulary)
    if space.classes:
        head = " (the model's own head)" if space.is_model_head else " (a linear probe)"
        facts["Classes"] = join_first(space.classes, 6) + ("" if space.head is None else head)
    facts["Detectors"] = ", ".join(detector.spec for detector in detectors.scoring.values())
    if detectors.context:
        facts["Context only"] = ", ".join(detector.spec for detector in detectors.context.values())
    if detectors.left_out:
        facts["Left out"] = "; ".join(f"{name} {why}" for name, why in detectors.left_out.items())
    if ood and (supervised := [name for name, detector in detectors.scoring.items() if detector.uses_ood]):
        facts["Unusual examples"] = f"{len(ood.store):,} from {ood.name}, which {join_first(supervised)} learned from"
    return facts


def describe_calibration(monitor: FittedMonitor, rate: float) -> dict[str, str]:
    """Describe the threshold, and the images that it was set on."""
    images, groups = len(monitor.held_out), len(monitor.calibration)
    held = format_count(images, "image") + (f" in {groups:,} groups" if groups < images else "")
    return {"Calibration": f"{held} that nothing was fitted on", "False-alarm rate": format_percent(rate)}

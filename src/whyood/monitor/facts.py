"""What a monitor was fitted on and with, in words, for its summary and its reports."""

from contextlib import suppress
from statistics import fmean

from whyood.ensemble.ensemble import Ensemble
from whyood.ensemble.pipeline import Pipeline
from whyood.errors import ImageError, join_first
from whyood.extraction.image_set import ImageSet
from whyood.extraction.inputs import find_seen_box
from whyood.images import decode
from whyood.images.preview import Preview
from whyood.models.network import Network
from whyood.models.objects.base import ModelFinder
from whyood.models.preprocess import Preprocess
from whyood.models.runtime.precision import format_dtype
from whyood.monitor.fitted import FittedMonitor
from whyood.results.calibration import count_needed
from whyood.results.summary import format_count, format_percent
from whyood.signals.groups import count_groups

_CROPS_MEASURED = 16
_RATES_COMPARED = (0.01, 0.05, 0.1, 0.25)
_OF_THRESHOLD = ("Calibration", "False-alarm rate", "Added later", "Known examples", "Examples caught")


def describe_fit(
    ensemble: Ensemble, pipeline: Pipeline, preview: Preview | None, normal: ImageSet, ood: ImageSet | None
) -> dict[str, str]:
    """Describe the model, the detectors and the images of a fit."""
    detectors, space, images = ensemble.detectors, ensemble.space, len(normal.store)
    models, groups = pipeline.models, count_groups(normal.store)
    facts = {"Normal images": f"{images:,} from {normal.name}" + (f", in {groups:,} groups" if groups < images else "")}
    if groups < images:
        facts["Groups"] = normal.related
    if normal.skipped:
        facts["Skipped"] = f"{format_count(normal.skipped, 'file')}, as masks or not images"
    if models.backbone:
        network = models.backbone.network
        facts |= {
            "Model": f"{models.backbone.origin.name}, {_describe_running(network)}",
            "Input": str(network.preprocess),
        }
        if pipeline.plan.rules.only_preprocessed:
            facts["Input"] = (
                f"tensors of {network.preprocess.size[0]} x {network.preprocess.size[1]} that you have made"
            )
        if network.preprocess.resize and preview and (seen := _measure_seen_share(network.preprocess, preview)):
            facts["Cropped"] = f"the model sees the middle {seen:.0%} of a normal image, and nothing outside it counts"
    if roi := pipeline.plan.rules.roi:
        facts["ROI"] = str(roi)
    if zoom := pipeline.plan.rules.zoom:
        facts["Small defects"] = f"searched for at {zoom}"
    if windows := pipeline.plan.rules.rendering.windows:
        scales = (f"{kind} values from {black:g} to {white:g}" for kind, (black, white) in windows.items())
        facts["Black to white"] = join_first(scales)
    if models.finder:
        if isinstance(models.finder, ModelFinder):
            facts["Object model"] = f"{models.finder.origin.name}, {_describe_running(models.finder)}"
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


def describe_threshold(earlier: dict[str, str], monitor: FittedMonitor, rate: float) -> dict[str, str]:
    """Return the `earlier` facts, with those of the threshold and the images that it was set on as they now are."""
    calibration, threshold = monitor.calibration, monitor.threshold
    images, count = calibration.images or len(calibration), len(calibration)
    how = ", each scored as by a fit without it" if calibration.interpolated else " that nothing was fitted on"
    counted = f"; they count as {count:,} independent ones" if count < images else ""
    facts = {name: fact for name, fact in earlier.items() if name not in _OF_THRESHOLD}
    facts |= {"Calibration": format_count(images, "image") + how + counted, "False-alarm rate": format_percent(rate)}
    if not calibration.reaches(rate):
        facts["False-alarm rate"] += f", which needs {count_needed(rate):,} independent images: there are no verdicts"
    if len(monitor.added):
        facts["Added later"] = format_count(len(monitor.added), "normal image")
    if threshold.examples:
        kinds = join_first(kind.label for kind in threshold.kinds if kind.label)
        rates = sorted({rate, *filter(calibration.reaches, _RATES_COMPARED)})
        count = len(threshold.examples)
        facts["Known examples"] = format_count(count, "unusual image") + (f", of {kinds}" if kinds else "")
        facts["Examples caught"] = "; ".join(
            f"{(threshold.example_p_values <= rejected).mean():.0%} with {format_percent(rejected)} false alarms"
            for rejected in rates
        )
    return facts


def _describe_running(model: Network | ModelFinder) -> str:
    return f"in {format_dtype(model.dtype)}, run by {model.runtime} on {model.device}"


def _measure_seen_share(preprocess: Preprocess, preview: Preview) -> float | None:
    """Return the mean share of the frame that the crop keeps of the first images; None if they are tensors."""
    shares = []
    for sample in preview.first[:_CROPS_MEASURED]:
        with suppress(ImageError):
            start, end = find_seen_box(preprocess, decode(sample.data, preprocess.side).image)
            shares.append(float((end - start).prod()))
    return fmean(shares) if shares else None

"""What a monitor was fitted on and with, in words, for its summary and its reports."""

from whyood.errors import some
from whyood.extraction.image_set import Reading
from whyood.models.runtime.devices import name_of
from whyood.monitor.fitted import Judge
from whyood.results.summary import counted, percent
from whyood.signals.duplicates import count_groups


def of_fit(judge: Judge, normal: Reading, ood: Reading | None) -> dict[str, str]:
    panel, images = judge.panel, len(normal.store)
    groups = count_groups(normal.store)
    facts = {"Normal images": f"{images:,} from {normal.name}" + (f", in {groups:,} groups" if groups < images else "")}
    if normal.skipped:
        facts["Skipped"] = f"{counted(len(normal.skipped), 'file')}, as not images"
    if panel.backbone:
        network = panel.backbone.network
        precision = name_of(network.dtype)
        facts |= {"Model": f"{panel.backbone.origin.name}, in {precision}", "Input": str(network.preprocess)}
    if panel.finder:
        facts["Concepts"] = some(panel.finder.vocabulary)
    if panel.classes:
        head = "" if panel.head is None else " (the model's own head)" if panel.space.own else " (a linear probe)"
        facts["Classes"] = some(panel.classes, 6) + head
    facts["Detectors"] = ", ".join(detector.spec for detector in panel.detectors.values())
    if panel.context:
        facts["Context only"] = ", ".join(detector.spec for detector in panel.context.values())
    if panel.left_out:
        facts["Left out"] = "; ".join(f"{name} {why}" for name, why in panel.left_out.items())
    if ood and (supervised := [name for name, detector in panel.detectors.items() if detector.uses_ood]):
        facts["Unusual examples"] = f"{len(ood.store):,} from {ood.name}, which {some(supervised)} learned from"
    return facts


def of_calibration(judge: Judge, rate: float) -> dict[str, str]:
    images, groups = len(judge.held_out), len(judge.calibration)
    held = counted(images, "image") + (f" in {groups:,} groups" if groups < images else "")
    return {"Calibration": f"{held} that nothing was fitted on", "False-alarm rate": percent(rate)}

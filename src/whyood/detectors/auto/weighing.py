"""Choosing the kinds of evidence that suit a normal set, and their weights."""

import numpy as np

from whyood.detectors.auto.arrangement import Arrangement, measure_alignment
from whyood.detectors.auto.details import Details
from whyood.detectors.auto.foreign import Foreign
from whyood.detectors.auto.quality import Quality
from whyood.detectors.auto.settings import AutoSettings
from whyood.detectors.auto.whole import WholeImage
from whyood.detectors.base import Context, Detector
from whyood.detectors.patch import Patch
from whyood.detectors.patch.tap import DETAILS, PATCHES
from whyood.detectors.patch.uniformity import SAMPLED, measure_repetition
from whyood.signals.groups import take_from_each_group
from whyood.signals.signals import Need
from whyood.signals.store import Store


def weigh_evidence(
    data: Store, whole: WholeImage, context: Context, constants: AutoSettings
) -> list[tuple[Detector, float]]:
    """List the unfitted evidence to put beside that of the `whole` image, the finest first, with its log weights.

    Each weighs as much as the normal images agree in what it compares: their fine parts, their look, or their places.
    """
    # Classes that differ in layout rather than in content are shapes, whose parts vary freely.
    # A classifier's features make the images of a class look alike, whether they do or not.
    is_varied = data.signals.logits is not None or (whole.classes_ and whole.layout_)
    uniformity, is_zoomed = 0.0 if is_varied else whole.narrowness_, DETAILS.key in data.signals.taps
    apart = take_from_each_group(data.with_groups()).sort_by_digest().only(Need.NOTHING, [PATCHES])
    sample = apart.take(slice(SAMPLED))

    weighed: list[tuple[Detector, float]] = []
    if is_zoomed:
        repetition = max(uniformity, measure_repetition(sample, context.network))
        weighed.append((Details(), float(np.interp(repetition, [0, 1], constants.details))))
    if uniformity:
        weight = float(np.interp(uniformity, [0, 1], constants.patch))
        weighed.append((Patch(detail=uniformity), min(weight, constants.patch_if_zoomed) if is_zoomed else weight))
    weighed.append((Foreign(), constants.foreign))
    if uniformity and len(sample) > 1 and (alignment := measure_alignment(sample)) > constants.alignment[0]:
        weighed.append((Arrangement(), float(np.interp(alignment, constants.alignment, constants.arrangement))))
    return [*weighed, (Quality(), constants.quality)]

"""Choosing, from a few normal images, which part of each frame is read and how finely."""

import io
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from PIL import Image

from whyood.detectors.patch.tap import PATCHES
from whyood.detectors.patch.uniformity import SAMPLED, measure_repetition, measure_uniformity
from whyood.errors import ImageError, UsageError, WhyoodError
from whyood.extraction.extractor import Extractor
from whyood.extraction.image_set import ImageSet
from whyood.extraction.input_rules import InputRules
from whyood.extraction.plan import ExtractionPlan
from whyood.images import Sample, Source, decode
from whyood.images.cropping import WHOLE_FRAME, Box
from whyood.images.preview import Preview
from whyood.images.roi import Roi, RoiSpec
from whyood.models.network import Network
from whyood.models.opening import Models
from whyood.models.preprocess import MAX_SIDE
from whyood.models.zoom import Zoom
from whyood.signals.signals import Need

# Areas, as multiples of that of the model's own input.
_WORTH_ZOOMING, _USUAL, _MOST = 2, 4, 16
_MOST_SHRUNK = 4  # times, in each direction, before a picture gets more than the usual area
_OVERSAMPLED = 1.5  # an image is decoded at least this much larger than it is resized to
_LEAST_RESOLUTION = 32

_CELLS = 40
_FAINT = 0.15  # of the strongest edges, below which a place counts as empty
_MARGIN = 0.04
_LEAST_SIDE_KEPT, _WORTH_CROPPING = 0.4, 0.8


@dataclass(frozen=True)
class Framing:
    """What the user says about the part of the frame to read, and about the longer side of the zoomed view."""

    roi: Roi | None = None
    resolution: int | None = None
    """None to choose, and 0 for no zoomed view."""

    @classmethod
    def parse(cls, roi: RoiSpec | None, resolution: int | None) -> Framing:
        """Check the user's settings, before any model is opened."""
        if resolution is not None and not (
            isinstance(resolution, int | np.integer)
            and (resolution == 0 or _LEAST_RESOLUTION <= resolution <= MAX_SIDE)
        ):
            raise UsageError(
                f"the resolution must be 0, or {_LEAST_RESOLUTION} to {MAX_SIDE} pixels, not {resolution!r}"
            )
        return cls(None if roi is None else Roi.parse(roi), resolution)

    def fit_frames(self, normal: Preview) -> Framing:
        """Return the settings with an ROI that has been checked against the normal images."""
        if self.roi is None:
            return self
        if not (sizes := _read_sizes(normal.sample_evenly(SAMPLED))):
            raise WhyoodError(f"the ROI can't be placed, since none of a sample of {normal.source.name} can be read")
        return replace(self, roi=self.roi.fit_frames(sizes))


def settle_framing(
    rules: InputRules, framing: Framing, models: Models, normal: Preview, *, may_zoom: bool
) -> InputRules:
    """Add the ROI and any zoomed view to `rules`, with a decoding that is fine enough for both."""
    frame, part = None, None
    if roi := framing.roi:
        frame, part = roi.size, (roi.bounds[2] - roi.bounds[0], roi.bounds[3] - roi.bounds[1])
        rules = replace(rules, roi=roi, decode_side=math.ceil(rules.decode_side * min(frame) / min(part)))
    network = models.network
    if not may_zoom or network is None or framing.resolution == 0:
        return rules
    samples = normal.sample_evenly(SAMPLED)
    if frame is None or part is None:
        if not (sizes := _read_sizes(samples[::3]) or _read_sizes(samples)):
            return rules
        frame = part = round(median(size[0] for size in sizes)), round(median(size[1] for size in sizes))

    box = WHOLE_FRAME
    if framing.resolution is None:
        if math.prod(part) < _WORTH_ZOOMING * math.prod(network.preprocess.size):
            return rules
        source = Source.of(f"a sample of {normal.source.name}", samples)
        plan = ExtractionPlan(network, None, rules, Need.FEATURES, [PATCHES], thumbnails=True)
        sample = ImageSet.collect(source, Extractor(plan, models).run(source))
        if not _are_alike(sample, network):
            return rules
        box = WHOLE_FRAME if roi else find_content(list(sample.store.signals.thumbnails or ()))
    width, height = part[0] * (box[2] - box[0]), part[1] * (box[3] - box[1])
    scale = (framing.resolution or 0) / max(width, height) or choose_scale(width, height, network.preprocess.size)
    zoom = Zoom.cover(scale * height, scale * width, box, patch=network.patch, fixed=network.preprocess.size)
    side = math.ceil(_OVERSAMPLED * min(frame) * max(zoom.size[0] / height, zoom.size[1] / width) / 2)
    return replace(rules, zoom=zoom, decode_side=max(rules.decode_side, side))


def choose_scale(width: float, height: float, input_size: tuple[int, int]) -> float:
    """Return what a picture's sides are multiplied by for the zoomed view. It is never enlarged."""
    unit, area = math.prod(input_size), width * height
    for_length = unit * max(width, height) / min(width, height)  # the shorter side is then the model's own
    return min(1.0, math.sqrt(np.clip(max(area / _MOST_SHRUNK**2, for_length), _USUAL * unit, _MOST * unit) / area))


def find_content(thumbnails: list[bytes]) -> Box:
    """Return the box outside which none of the pictures shows anything, or the whole frame if that saves little."""
    small = (Image.open(io.BytesIO(jpeg)).resize((_CELLS, _CELLS), Image.Resampling.BOX) for jpeg in thumbnails)
    # The square root gives the edges of dark things their due.
    levels = np.sqrt(np.stack([np.asarray(image.convert("RGB")) for image in small]) + 16.0)
    edges = np.hypot(*np.gradient(levels, axis=(1, 2))).max((0, 3))
    filled = edges > _FAINT * np.quantile(edges, 0.99)
    if not filled.any():
        return WHOLE_FRAME
    (left, right), (top, bottom) = (_find_span(filled.any(axis)) for axis in (0, 1))
    return (left, top, right, bottom) if (right - left) * (bottom - top) <= _WORTH_CROPPING else WHOLE_FRAME


def _find_span(filled: np.ndarray) -> tuple[float, float]:
    first, last = np.flatnonzero(filled)[[0, -1]].tolist()
    start, end = max(0, first / len(filled) - _MARGIN), min(1, (last + 1) / len(filled) + _MARGIN)
    length = max(end - start, _LEAST_SIDE_KEPT)
    start = min(max(0, (start + end - length) / 2), 1 - length)
    return round(float(start), 3), round(float(start + length), 3)


def _are_alike(sample: ImageSet, network: Network) -> bool:
    """Tell whether the images are so alike, as wholes or in their parts, that a small difference means something."""
    signals = sample.store.signals
    labels = signals.labels if 2 * len(sample.labels) <= len(signals) else None
    is_uniform = len(signals) > 1 and measure_uniformity(signals.require("features"), labels, network) > 0.5
    return is_uniform or measure_repetition(signals, network) > 0.5


def _read_sizes(samples: list[Sample]) -> list[tuple[int, int]]:
    sizes = []
    for sample in samples:
        with suppress(ImageError):
            sizes.append(decode(sample.data, 1).size)
    return sizes

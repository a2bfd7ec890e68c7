"""Detectors together with their open models, and the one plan by which images are read for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from whyood.detectors import Detector
from whyood.ensemble.class_space import read_head_names, uses_model_head
from whyood.ensemble.detector_set import (
    Detectors,
    DetectorSet,
    list_taps,
    needs_backbone,
    needs_finder,
    parse_detectors,
    resolve_detectors,
)
from whyood.ensemble.resolution import Framing, settle_framing
from whyood.errors import UsageError
from whyood.extraction.extractor import Extractor
from whyood.extraction.image_set import NO_LABEL, ImageSet
from whyood.extraction.input_rules import LEAST_DECODE_SIDE, InputRules
from whyood.extraction.inputs import Change, estimate_preprocess
from whyood.extraction.plan import ExtractionPlan
from whyood.extraction.record import Batch
from whyood.images import Images, Source, open_source
from whyood.images.decoding.survey import settle_rendering
from whyood.images.preview import Preview
from whyood.images.sample import Preprocessed
from whyood.models.loading.class_names import match_labels
from whyood.models.loading.foreign_preprocess import UnknownPreprocessError
from whyood.models.opening import Models, open_models
from whyood.models.options import ModelOptions
from whyood.signals.signals import Need, Tap


@dataclass(frozen=True)
class Pipeline:
    """`plan` computes all that fitting and explaining read. Scoring uses the same plan with fewer outputs."""

    models: Models
    detectors: DetectorSet
    plan: ExtractionPlan

    @classmethod
    def of(cls, models: Models, detectors: DetectorSet, rules: InputRules) -> Pipeline:
        """Plan the extraction for detectors that suit the models."""
        members, network = detectors.members.values(), models.network
        needs = Need.NOTHING
        for detector in members:
            needs |= detector.needs | detector.wants
        if network and network.layers.map is None:
            needs &= ~Need.MAPS
        taps = _list_read_taps(members, rules)
        return cls(models, detectors, ExtractionPlan(network, models.finder, rules, needs, taps))

    @property
    def scoring_plan(self) -> ExtractionPlan:
        """The plan with only what the scoring detectors read."""
        scoring, needs = self.detectors.scoring.values(), Need.NOTHING
        for detector in scoring:
            needs |= detector.scoring_needs
            needs |= detector.wants & ~Need.PIXELS  # pixels that are only wanted are for explanations
        return self.plan.limit_to(needs, _list_read_taps(scoring, self.plan.rules))

    def extract_for_scoring(self, source: Source) -> Iterator[Batch]:
        """Yield batches of what the scoring detectors read."""
        return Extractor(self.scoring_plan, self.models).run(source)

    def read_for_scoring(self, images: Images, change: Change | None = None, *, thumbnails: bool = False) -> ImageSet:
        """Read and keep what the scoring detectors read of a whole set."""
        source = open_source(images)
        plan = replace(self.scoring_plan, change=change, thumbnails=thumbnails)
        return ImageSet.collect(source, Extractor(plan, self.models).run(source))

    def read_for_fitting(self, images: Images, *, thumbnails: bool = False) -> ImageSet:
        """Read and keep all that any detector reads of a whole set."""
        source = open_source(images)
        return ImageSet.collect(source, Extractor(replace(self.plan, thumbnails=thumbnails), self.models).run(source))


def open_pipeline(
    detectors: DetectorSet | Detectors | None = None,
    options: ModelOptions | None = None,
    normal: Preview | None = None,
    framing: Framing | None = None,
) -> Pipeline:
    """Open the models that the detectors need, keep the detectors that suit them, and plan the extraction.

    The `normal` images settle the scale of deep pixels, whether a published classifier guards its own classes, and
    what `framing` leaves open.
    """
    options, framing = options or ModelOptions(), framing or Framing()
    chosen = detectors if isinstance(detectors, DetectorSet) else parse_detectors(detectors, None, options)
    members = chosen.members.values()
    open_with = partial(open_models, with_backbone=needs_backbone(members), with_finder=needs_finder(members))
    tensors = [sample.data for sample in normal.first if isinstance(sample.data, Preprocessed)] if normal else []
    if framing.roi and (tensors or options.detections):
        raise UsageError("an ROI can't be cut from preprocessed tensors, or from a file of detections")
    framing = framing.fit_frames(normal) if normal else framing
    try:
        models, only_preprocessed = open_with(options), False
    except UnknownPreprocessError:
        if not tensors:
            raise
        models, only_preprocessed = open_with(replace(options, preprocess=estimate_preprocess(tensors))), True
    if models.backbone:
        read_head_names(models.backbone, options)  # a bad list fails now, and not after the images are read
    guarding = _is_guarding(models, chosen, normal)
    if not guarding and options.preprocess is None and not tensors:
        models = models.without_crop()
    chosen = resolve_detectors(chosen, models, guarding=guarding)
    rendering = settle_rendering(normal.sample_for_windows() if normal else ())
    rules = InputRules(_choose_decode_side(models, chosen), rendering, only_preprocessed)
    can_zoom = not tensors and any(tap.zoomed for tap in list_taps(chosen.scoring.values()))
    if framing.resolution and not (can_zoom and models.network and models.network.preprocess.resize is None):
        raise UsageError(
            "--resolution is for the detector `auto`, on images that the model sees whole; --preprocess sets the "
            "model's own input size"
        )
    # A user who sets the model's input has said how finely to look.
    may_zoom = can_zoom and bool(framing.resolution or (options.preprocess is None and not guarding))
    if normal:
        rules = settle_framing(rules, framing, models, normal, may_zoom=may_zoom)
    return Pipeline.of(models, chosen, rules)


def _list_read_taps(detectors: Iterable[Detector], rules: InputRules) -> list[Tap]:
    """List the detectors' taps, without the zoomed ones where there is no zoomed view."""
    return [tap for tap in list_taps(detectors) if rules.zoom or not tap.zoomed]


def _is_guarding(models: Models, detectors: DetectorSet, normal: Preview | None) -> bool:
    """Tell whether the backbone is run as in production: it has the user's weights, or its own head is used."""
    backbone = models.backbone
    if backbone is None or backbone.origin.weights is not None:
        return True
    if backbone.network.head is None:
        return False
    found = {sample.label or NO_LABEL for sample in (normal.iterate_all() if normal else ())}
    labels = [] if found == {NO_LABEL} else sorted(found)
    is_stream = normal is not None and normal.source.total is None
    if is_stream and labels and not models.options.probe and len(match_labels(labels, backbone.names)) == len(labels):
        return True  # its first labels, which are all that is known yet, are classes of the model
    return uses_model_head(labels, backbone, models.options, needed=detectors.needs_classes)


def _choose_decode_side(models: Models, detectors: DetectorSet) -> int:
    """Follow the first model that scores. The digests decide the split, so a model for context must have no say."""
    side = 0
    if models.network and needs_backbone(detectors.scoring.values()):
        side = models.network.preprocess.side
    elif models.finder and needs_finder(detectors.scoring.values()):
        side = models.finder.side
    return max(side, LEAST_DECODE_SIDE)

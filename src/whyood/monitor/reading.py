"""Reading the sets of one fit, with each refusal made as early as it can be."""

from dataclasses import dataclass

from whyood.detectors.arrays import Array
from whyood.ensemble.class_space import may_have_seen
from whyood.ensemble.detector_set import DEFAULT_DETECTOR, GUARD_DETECTOR, DetectorSet, parse_detectors
from whyood.ensemble.pipeline import Pipeline, open_pipeline
from whyood.ensemble.resolution import Framing
from whyood.errors import UsageError, join_first
from whyood.extraction.image_set import ImageSet
from whyood.extraction.input_rules import InputRules
from whyood.images import Images, Source, open_source
from whyood.images.preview import Preview
from whyood.images.sources import Column
from whyood.models.opening import Models
from whyood.models.options import ModelOptions
from whyood.monitor.calibrating import require_images
from whyood.monitor.from_arrays import read_outputs
from whyood.monitor.grouping import LEAST_GROUPS, group_images
from whyood.results.calibration import count_needed


@dataclass(frozen=True)
class FitSets:
    """The sets of a fit, and the pipeline that read them. The normal and the calibration images have their groups."""

    pipeline: Pipeline
    normal: ImageSet
    preview: Preview | None = None
    calibration: ImageSet | None = None
    ood: ImageSet | None = None


@dataclass(frozen=True)
class FitReader:
    """A monitor's settings, and the keywords of its `fit` that say how the normal set is to be taken."""

    detectors: DetectorSet
    options: ModelOptions
    rate: float
    labels: Column | None
    groups: Column | None
    unseen: bool
    framing: Framing

    def read_images(
        self,
        images: Images,
        calibration: Images | None,
        ood: Images | None,
        *,
        preprocessed: bool | None,
        thumbnails: bool,
    ) -> FitSets:
        """Open the models, and run them on each set."""
        source = open_source(images, labels=self.labels, groups=self.groups, preprocessed=preprocessed)
        held, word = None, self.groups if isinstance(self.groups, str) else None
        if calibration is not None:
            held = open_calibration(calibration, word, self.rate, preprocessed=preprocessed)
        require_total(source, LEAST_GROUPS)
        examples = open_examples(self.detectors, ood, preprocessed=preprocessed)

        preview = Preview.of(source)
        pipeline, source = open_pipeline(self.detectors, self.options, preview, self.framing), preview.source
        models, detectors, trusted = pipeline.models, pipeline.detectors, self.unseen or held is not None
        if not trusted and models.backbone and models.backbone.origin.local:  # known before any image is read
            raise _make_seen_error(source)
        normal = group_images(pipeline.read_for_fitting(source, thumbnails=thumbnails), word, self.rate, pipeline)
        if not trusted and may_have_seen(normal.labels, models, needed=detectors.needs_classes):
            raise _make_seen_error(source)
        fresh = group_images(pipeline.read_for_scoring(held), word, self.rate, pipeline) if held else None
        return FitSets(pipeline, normal, preview, fresh, pipeline.read_for_fitting(examples) if examples else None)

    def read_outputs(self, features: Array | None, logits: Array | None) -> FitSets:
        """Take the outputs of a model that the user has run. No model is opened."""
        detectors = self.detectors
        if self.options.model is not None or self.options.weights is not None:
            raise UsageError("a monitor that has a model is fitted on images: give those, or leave the model out")
        if self.framing != Framing():
            raise UsageError("roi= and resolution= need a fit on images")
        if logits is not None and not self.unseen:
            raise UsageError(
                "a classifier is too sure of its training images, which would set the threshold too low: give the "
                "outputs for images that it never saw, and say so with unseen=True"
            )
        if [detector.spec for detector in detectors.members.values()] == [DEFAULT_DETECTOR]:
            detectors = parse_detectors(GUARD_DETECTOR, None, self.options)
        outputs = read_outputs(detectors, features, logits, self.labels, self.groups)
        pipeline = Pipeline.of(Models(self.options), detectors, InputRules())
        return FitSets(pipeline, group_images(outputs, self.groups, self.rate, pipeline))


def open_calibration(images: Images, groups: Column | None, rate: float, *, preprocessed: bool | None) -> Source:
    """Open normal images that are to set a threshold for `rate`."""
    source = open_source(images, groups=groups, preprocessed=preprocessed)
    source.require_normal()
    require_total(source, count_needed(rate), rate)
    return source


def open_examples(detectors: DetectorSet, ood: Images | None, *, preprocessed: bool | None) -> Source | None:
    """Open any unusual examples, if the detectors or the monitor can learn from them."""
    if ood is not None and not (detectors.accepts_ood or detectors.reads_backbone):
        raise UsageError(f"{join_first(detectors.scoring)} can't learn from --ood examples")
    return None if ood is None else open_source(ood, preprocessed=preprocessed)


def require_total(source: Source, needed: int, rate: float | None = None) -> None:
    """Refuse a source that is known to be too small, before any model is loaded."""
    if source.total is not None:
        require_images(source.name, source.total, source.total, needed, rate)


def _make_seen_error(source: Source) -> UsageError:
    return UsageError(
        f"the model may have been trained on {source.name}, which would set the threshold too low: give "
        "--calibration images that it never saw, or --unseen if it saw none of these"
    )

"""The front door: fit on normal images, then score and explain new ones."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Self

import pyarrow as pa

from whyood.archive import read_archive, write_archive
from whyood.ensemble.ensemble import Panel, Specs
from whyood.errors import NotFittedError, UsageError, some
from whyood.extraction.extractor import Extracted
from whyood.extraction.image_set import Reading
from whyood.images import Images, Source, open_source
from whyood.images.sources import Column
from whyood.io.atomic import StrPath
from whyood.models.options import ModelOptions
from whyood.monitor import facts, fitting
from whyood.monitor.fitted import Judge
from whyood.monitor.from_arrays import as_batch
from whyood.monitor.scoring import blaming_file, explained, judged
from whyood.monitor.screening import least_to_screen, screen
from whyood.results.builder import Collector
from whyood.results.calibration import check_rate, least_needed
from whyood.results.explanation import Description, Finding
from whyood.results.results import Results, Run

log = logging.getLogger(__name__)

CONTEXT = ("code:samples=0", "vcn")  # on a transformer, masks from the feature map are tighter than SmoothGrad's
_FIXED_BY_FIT = ("classes", "probe", "head_layer", "map_layer", "object_model", "vocabulary")

Write = Callable[[pa.Table], None]


class Monitor:
    """Flags the images that are unlike the normal ones, wrongly so for `false_alarm` of normal images.

    `model` and the other keywords are those of `ModelOptions`. `detectors` are names such as "knn:k=10", or
    `Detector` objects; several are combined. `context` adds views to explanations without changing any verdict:
    True for CODE's patterns and the concepts, or a list of detectors. With `thumbnails` false, the monitor
    keeps no picture of a normal image.
    """

    def __init__(
        self,
        model: Any = None,
        detectors: Specs = None,
        *,
        false_alarm: float = 0.05,
        seed: int = 0,
        context: bool | Specs = False,
        thumbnails: bool = True,
        **options: Any,
    ) -> None:
        self.options = _model_options(model=model, **options)
        self.detectors, self.false_alarm, self.seed = detectors, check_rate(false_alarm), seed
        self.context, self.thumbnails = context, thumbnails
        self.failed_: list[tuple[str, str]] = []
        """The inputs that the last `fit` or `recalibrate` couldn't read, and why."""
        self.facts_: dict[str, str] = {}
        """What it was fitted on and with, in words."""
        self._judge: Judge | None = None

    def fit(
        self,
        images: Images,
        *,
        labels: Column | None = "auto",
        groups: Column | None = None,
        calibration: Images = None,
        unseen: bool = False,
        ood: Images = None,
        preprocessed: bool | None = None,
    ) -> Self:
        """Learn from normal images, and set the threshold on some that are held out, or on `calibration`.

        A classifier is too sure of its own training images. With one, give `calibration` images that it never
        saw, or say with `unseen` that it saw none of `images`. `ood` examples are for the detectors that use them.
        """
        panel, rate = self._panel(), self.false_alarm
        source = open_source(images, labels=labels, groups=groups, preprocessed=preprocessed)
        held = None
        if calibration is not None:
            shared = groups if isinstance(groups, str) else None
            held = open_source(calibration, groups=shared, preprocessed=preprocessed)
            _require_total(held, least_needed(rate), rate)
        _require_total(source, fitting.LEAST_TO_FIT + (0 if held else least_needed(rate)), rate)
        examples = _examples(panel, ood, preprocessed)
        trusted = unseen or held is not None
        if not trusted and panel.backbone and panel.backbone.origin.local:
            raise _may_have_seen(source)
        normal = fitting.grouped(panel.read(source, fitting=True, thumbnails=self.thumbnails))
        if not trusted and panel.may_have_seen(normal.labels):
            raise _may_have_seen(source)
        fresh = panel.read(held) if held else None
        unusual = panel.read(examples, fitting=True) if examples else None
        judge = fitting.fit_judge(panel, normal, fresh, unusual, rate)
        self.failed_ = _failures(normal, fresh, unusual)
        self._judge, self.facts_ = judge, facts.of_fit(judge, normal, unusual) | facts.of_calibration(judge, rate)
        return self

    def recalibrate(
        self,
        images: Images = None,
        *,
        false_alarm: float | None = None,
        groups: Column | None = None,
        preprocessed: bool | None = None,
    ) -> Self:
        """Set the threshold again: on fresh normal `images`, for a new rate, or both. Nothing is refitted."""
        judge, rate = self._fitted(), check_rate(self.false_alarm if false_alarm is None else false_alarm)
        if images is None:
            groups_held = len(judge.calibration)
            fitting.require_images("the monitor's calibration set", groups_held, groups_held, least_needed(rate), rate)
            self.failed_ = []
        else:
            source = open_source(images, groups=groups, preprocessed=preprocessed)
            _require_total(source, least_needed(rate), rate)
            reading = judge.panel.read(source)
            judge = fitting.recalibrated(judge, reading, rate)
            self.failed_ = _failures(reading)
        self._judge, self.false_alarm, self.facts_ = judge, rate, self.facts_ | facts.of_calibration(judge, rate)
        return self

    def score(
        self,
        images: Images = None,
        *,
        features: Any = None,
        logits: Any = None,
        groups: Column | None = None,
        false_discovery: float | None = None,
        preprocessed: bool | None = None,
        write: Write | None = None,
    ) -> Results:
        """Judge `images`, or the `features` and `logits` that the monitor's model has already given for some.

        With `false_discovery`, that share of the flagged images are normal on average, in place of
        `false_alarm` of the normal ones being flagged. `write` is handed the table's rows as they come.
        """
        judge = self._fitted()
        if (images is None) == (features is None and logits is None):
            raise UsageError("give score either images, or features= and logits=")
        batches: Iterable[Extracted]
        if images is None:
            source, batches = Source.of("the model's outputs", []), [as_batch(judge.panel, features, logits)]
        else:
            source = open_source(images, groups=groups, preprocessed=preprocessed)
            batches = judge.panel.extract(source)
        rate = false_discovery if false_discovery is None else check_rate(false_discovery, "the false discovery rate")
        run = Run(source.name, judge.calibration, self.false_alarm, rate, self.facts_, len(source.skipped))
        return judged(judge, batches, Collector(run, list(judge.panel.detectors), write))

    def check(
        self,
        images: Images,
        *,
        labels: Column | None = "auto",
        groups: Column | None = None,
        ood: Images = None,
        preprocessed: bool | None = None,
    ) -> Results:
        """Rank the images of one uncleaned set, and flag the oddest `false_alarm` of them. It needs no `fit`."""
        panel, rate = self._panel(), self.false_alarm
        source = open_source(images, labels=labels, groups=groups, preprocessed=preprocessed)
        _require_total(source, least_to_screen(rate), rate)
        examples = _examples(panel, ood, preprocessed)
        reading = panel.read(source, fitting=True, thumbnails=True)
        return screen(panel, reading, panel.read(examples, fitting=True) if examples else None, rate)

    def explain(self, image: Images = None, *, preprocessed: bool | None = None) -> Any:
        """The `Explanation` of one image's verdict; or with no image, the `Description` of what was learned."""
        judge = self._fitted()
        if image is None:
            members = (judge.panel.detectors | judge.panel.context).items()
            with blaming_file(judge.panel.restored):
                findings = [Finding(name, found) for name, d in members if (found := d.describe()) is not None]
                return Description(self.facts_, judge.gallery.typical(), tuple(findings))
        source = open_source(image, preprocessed=preprocessed)
        samples = [sample for sample, _ in zip(source, range(2), strict=False)]
        if len(samples) != 1:
            raise UsageError(f"explain takes one image, and {source.name} has {'more' if samples else 'none'}")
        return explained(judge, samples[0], self.false_alarm)

    def save(self, path: StrPath) -> None:
        """Write one portable file, which holds no code and works without the normal images."""
        state = {"judge": self._fitted().state(), "false_alarm": self.false_alarm, "facts": self.facts_}
        write_archive(path, "monitor", state)

    @classmethod
    def load(cls, path: StrPath, model: Any = None, detectors: Specs = None, **options: Any) -> Self:
        """Read what `save` wrote. A `model` or `detectors` that are your own code must be given again."""
        state = read_archive(path, "monitor")
        settings = _model_options(model=model, **options)
        if fixed := [name for name in _FIXED_BY_FIT if options.get(name)]:
            log.warning("The monitor keeps the %s that it was fitted with.", some(fixed).replace("_", " "))
        with blaming_file(True, path):
            panel = Panel.restore(state["judge"]["panel"], settings, detectors)
            monitor = cls(false_alarm=state["false_alarm"], seed=panel.seed, thumbnails=panel.keep_images)
            monitor.options, monitor.facts_ = settings, dict(state["facts"])
            monitor.detectors, monitor.context = list(panel.detectors.values()), list(panel.context.values())
            monitor._judge = Judge.restore(state["judge"], panel)
            panel.verify()
        return monitor

    @property
    def threshold_(self) -> float:
        """The score above which an image is flagged."""
        return self._fitted().calibration.threshold(self.false_alarm)

    @property
    def classes_(self) -> tuple[str, ...]:
        return self._fitted().panel.classes

    @property
    def columns_(self) -> list[str]:
        """The detectors' names, as they follow `score_` in the table."""
        return list(self._fitted().panel.detectors)

    def __repr__(self) -> str:
        return "\n".join(["Monitor", *(f"  {k}: {v}" for k, v in self.facts_.items())]) if self._judge else "Monitor()"

    def _panel(self) -> Panel:
        context = (CONTEXT if self.context else ()) if isinstance(self.context, bool) else self.context
        if self._judge and self._judge.panel.restored:
            raise UsageError("a loaded monitor can be recalibrated but not fitted again: make a new Monitor")
        return Panel(self.detectors, self.options, self.seed, context=context, keep_images=self.thumbnails)

    def _fitted(self) -> Judge:
        if self._judge is None:
            raise NotFittedError("the monitor is not fitted yet: call fit first")
        return self._judge


def _model_options(**options: Any) -> ModelOptions:
    if unknown := options.keys() - ModelOptions.__dataclass_fields__.keys():
        raise UsageError(f"a monitor has no option {some(sorted(unknown))}")
    return ModelOptions(**options)


def _require_total(source: Source, needed: int, rate: float) -> None:
    """Refuse before any model is loaded."""
    if source.total is not None:
        fitting.require_images(source.name, source.total, source.total, needed, rate)


def _may_have_seen(source: Source) -> UsageError:
    return UsageError(
        f"the model may have been trained on {source.name}, which would set the threshold too low: give "
        "--calibration images that it never saw, or --unseen if it saw none of these"
    )


def _examples(panel: Panel, ood: Images, preprocessed: bool | None) -> Source | None:
    if ood is None:
        return None
    if not any(detector.accepts_ood for detector in panel.detectors.values()):
        raise UsageError(f"{some(panel.detectors)} can't learn from --ood examples; vcn can")
    return open_source(ood, preprocessed=preprocessed)


def _failures(*readings: Reading | None) -> list[tuple[str, str]]:
    failures = [failure for reading in readings if reading for failure in reading.failures]
    if failures:
        log.warning("Left out, as unreadable: %s.", some(f"{path} ({error})" for path, error in failures))
    return failures

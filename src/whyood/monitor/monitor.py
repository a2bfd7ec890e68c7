"""`Monitor`: fit on normal images, then score and explain new ones."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Self, overload

import numpy as np

from whyood.detectors.arrays import Array
from whyood.ensemble.class_space import name_classes
from whyood.ensemble.detector_set import Detectors, DetectorSet, needs_finder, parse_detectors
from whyood.ensemble.pipeline import Pipeline, open_pipeline
from whyood.ensemble.resolution import Framing
from whyood.errors import ImageError, NotFittedError, UsageError, WhyoodError, join_first
from whyood.extraction.image_set import ImageSet
from whyood.extraction.input_rules import InputRules
from whyood.extraction.record import Batch, Record
from whyood.images import Images, Source, open_source
from whyood.images.members import open_image_or_member
from whyood.images.preview import Preview
from whyood.images.roi import RoiSpec
from whyood.images.sources import Column
from whyood.io.atomic import StrPath, atomic_write
from whyood.io.write_tables import Write
from whyood.models.opening import Models, SavedModels
from whyood.models.options import Model, ModelOptions, NameList, Preprocessing
from whyood.monitor.calibrating import recalibrate_monitor, require_images
from whyood.monitor.facts import describe_fit, describe_threshold
from whyood.monitor.fitted import FittedMonitor
from whyood.monitor.fitting import LEAST_TO_FIT, Fit
from whyood.monitor.from_arrays import make_batch, require_same_threshold
from whyood.monitor.grouping import group_images
from whyood.monitor.reading import FitReader, open_calibration, open_examples, require_total
from whyood.monitor.saving import MonitorFile
from whyood.monitor.screening import Screening
from whyood.monitor.updating import update_monitor
from whyood.results.builder import ResultsBuilder
from whyood.results.calibration import check_rate, count_needed
from whyood.results.explanation import Description, Explanation
from whyood.results.flagged_name import FlaggedName
from whyood.results.results import MOST_EXPLAINED, Results, add_explanations, choose_rows_to_explain
from whyood.results.run_info import RunInfo
from whyood.specs import suggest_keywords

log = logging.getLogger(__name__)

_CONTEXT = ("code:samples=0", "vcn")  # on a transformer, masks from the feature map are tighter than SmoothGrad's


class Monitor:
    """Learns what normal images are like, flags the images that are not, and shows why.

    Args:
        model: The image model: a hub id, a folder, a timm or torchvision architecture, "module:factory" or an
            `nn.Module`, which is copied. By default, DINOv2-small.
        detectors: The method or methods that score an image: each a name with any settings, such as "knn:k=10",
            "all", "module:Class" or a `Detector`. Several are combined into one score. By default, "auto".
        false_alarm: The share of normal images that may be flagged.
        seed: Seeds every split and random choice.
        context: Further views for explanations, which change no verdict: True for CODE's patterns and the
            objects, or the detectors that give them.
        thumbnails: Whether to keep small pictures of normal images, to show beside flagged ones.
        roi: The only part of each frame to look at: (x, y, width, height) in pixels, or a mask that is black outside
            it, as a file, a PIL image or an array.
        resolution: The longer side, in pixels, at which each frame is searched for small defects, or 0 for no such
            search. By default it is chosen from the normal images.
        weights: A file of your own weights for the model: safetensors, a state dict or a training checkpoint.
        preprocess: How an image becomes the model's input: "imagenet", settings such as "size=32,mean=0.5,std=0.5", a
            `Preprocess` or a torchvision `Compose`. By default, the model's own.
        classes: The names of the model's outputs, in order, or a file of them.
        probe: Whether to fit a new head to the labels, even where the model has one.
        head_layer: The name of the model's last linear layer. By default it is found.
        map_layer: The name of the layer that gives the last feature map. By default it is found.
        object_model: The hub id or folder of the object detector that vcn uses. By default, OWL-ViT.
        vocabulary: The concepts for vcn to look for: "coco", a list of words, or a file of them.
        detections: A COCO-format file of objects already found, in place of an object detector.
        device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
        precision: "float32", "bfloat16", "float16", "int8", or "auto" for the fastest that keeps the accuracy.
        cache: Whether to keep the models' outputs on disk, and reuse them.
        ray: The HOST:PORT of a Ray cluster to run the models on, or "auto" for that of this machine.

    Attributes:
        facts_: What it was fitted on and with, in words.
        failed_: The path and error of each input that the last `fit`, `update` or `recalibrate` couldn't read.
        changes_: What the last `update` changed, in words.

    Raises:
        UsageError: A keyword is unknown, or `false_alarm` is not between 0 and 1.

    Example:
        >>> monitor = Monitor(false_alarm=0.05).fit("photos/normal")
        >>> results = monitor.score("photos/new")
        >>> monitor.explain(results.flagged[0]).reason
        >>> monitor.save("rooms.whyood")
    """

    @suggest_keywords
    def __init__(
        self,
        model: Model | None = None,
        detectors: Detectors | None = None,
        *,
        false_alarm: float = 0.05,
        seed: int = 0,
        context: bool | Detectors = False,
        thumbnails: bool = True,
        roi: RoiSpec | None = None,
        resolution: int | None = None,
        weights: StrPath | None = None,
        preprocess: Preprocessing | None = None,
        classes: NameList | None = None,
        probe: bool = False,
        head_layer: str | None = None,
        map_layer: str | None = None,
        object_model: str | None = None,
        vocabulary: NameList | None = None,
        detections: StrPath | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache: bool = True,
        ray: str | None = None,
    ) -> None:
        self.options = ModelOptions.from_arguments(locals())
        self.detectors, self.false_alarm, self.seed = detectors, check_rate(false_alarm), seed
        self.context, self.thumbnails, self.roi, self.resolution = context, thumbnails, roi, resolution
        self.failed_: list[tuple[str, str]] = []
        self.facts_: dict[str, str] = {}
        self.changes_: dict[str, str] = {}
        self._fitted: FittedMonitor | None = None
        self._models: Models | SavedModels = Models(self.options)
        self._rules = InputRules()

    @suggest_keywords
    def fit(
        self,
        images: Images | None = None,
        *,
        features: Array | None = None,
        logits: Array | None = None,
        labels: Column | None = "auto",
        groups: Column | None = None,
        calibration: Images | None = None,
        unseen: bool = False,
        ood: Images | None = None,
        catch: float | None = None,
        preprocessed: bool | None = None,
    ) -> Self:
        """Learn from normal images, and set the threshold on them.

        A classifier is too sure of its own training images. With one, give `calibration` or `unseen`.

        Args:
            images: The normal images: a folder, a file that holds or lists images, a URL, PIL images, arrays, a
                Dataset, a DataLoader or a table. With fewer than 19, a rate of 5% gives scores but no verdicts.
            features: In place of `images` and a model, the input of your model's last linear layer: (images,
                features). The monitor then scores only such outputs.
            logits: With `features`, that layer's output: (images, classes).
            labels: The images' classes: "auto" for subfolders or a column, "none", or one value for each image.
            groups: Which images belong together, as a video's frames do: "folder", a column's name, or one value for
                each image. By default they are found. "none" says that no images do, and "stretches" that each folder
                is a recording by a camera that new images will come from too.
            calibration: Normal images that the model never saw, to set the threshold on instead.
            unseen: Your word that the model was not trained on these images.
            ood: Examples of unusual images. Images like them then score higher. Their labels are their kinds.
            catch: The share of images like those examples to flag. It sets `false_alarm` to what that takes.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.

        Returns:
            This monitor, fitted.

        Raises:
            UsageError: The model may have been trained on the images, it is unclear which of them belong together,
                an option is wrong, or the monitor was loaded.
            UnsuitedError: A detector can't work with this model or these images.
            WhyoodError: There are too few images or examples, or the model or the images can't be read.

        Example:
            >>> Monitor(classifier, preprocess="imagenet").fit("train", calibration="val")
        """
        detectors, rate = self._parse_detectors(), self.false_alarm
        if (images is None) == (features is None and logits is None):
            raise UsageError("give fit either images, or features= and logits=")
        if catch is not None and (ood is None or detectors.accepts_ood):
            raise UsageError("--catch needs --ood examples, and detectors that are not themselves fitted on them")
        catch = None if catch is None else check_rate(catch, "the share to catch")
        reader = FitReader(
            detectors, self.options, rate, labels, groups, unseen, Framing.parse(self.roi, self.resolution)
        )
        if images is not None:
            sets = reader.read_images(images, calibration, ood, preprocessed=preprocessed, thumbnails=self.thumbnails)
        elif calibration is None and ood is None:
            sets = reader.read_outputs(features, logits)
        else:
            raise UsageError("calibration= and ood= are images, and need a fit on images")
        pipeline = sets.pipeline
        fitted = Fit(pipeline, rate, self.seed, self.thumbnails).run(sets.normal, sets.calibration, sets.ood)
        rate = rate if catch is None else fitted.threshold.find_rate_to_catch(catch)

        self._models, self._rules = pipeline.models, pipeline.plan.rules
        self.facts_ = describe_fit(fitted.ensemble, pipeline, sets.preview, sets.normal, sets.ood)
        return self._take_over(fitted, rate, sets.normal, sets.calibration, sets.ood)

    @suggest_keywords
    def update(
        self,
        normal: Images | None = None,
        *,
        ood: Images | None = None,
        catch: float | None = None,
        preprocessed: bool | None = None,
    ) -> Self:
        """Learn from corrections, without the images of the fit. `changes_` then says what came of them.

        Args:
            normal: More normal images, such as false alarms. They pass from now on, and the default passes images
                that are much like them too. The threshold stands.
            ood: Confirmed unusual images. They are flagged from now on, and images like them score higher. Their
                labels are their kinds.
            catch: The share of images like all the monitor's examples to flag. It sets `false_alarm` to what that
                takes.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.

        Returns:
            This monitor, updated.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UsageError: Nothing is given.
            WhyoodError: An image is given on both sides, or there are too few examples for `catch`. The monitor is
                left as it was.

        Example:
            >>> Monitor.load("tiles.whyood").update("false-alarms", ood="missed").save("tiles.whyood")
        """
        before, rate = self._require_fitted(), self.false_alarm
        if normal is None and ood is None and catch is None:
            raise UsageError("give --normal images, --ood examples, or both")
        catch = None if catch is None else check_rate(catch, "the share to catch")
        sources = [None if side is None else open_source(side, preprocessed=preprocessed) for side in (normal, ood)]
        if sources[0]:
            sources[0].require_normal()
        pipeline = self._open_pipeline(explaining=False)
        more, unusual = (pipeline.read_for_scoring(s, thumbnails=self.thumbnails) if s else None for s in sources)
        fitted, rate, self.changes_ = update_monitor(before, more, unusual, rate, catch)
        return self._take_over(fitted, rate, more, unusual)

    @suggest_keywords
    def recalibrate(
        self,
        images: Images | None = None,
        *,
        false_alarm: float | None = None,
        groups: Column | None = None,
        force: bool = False,
        preprocessed: bool | None = None,
    ) -> Self:
        """Set the threshold again: on fresh normal images, for a new rate, or both. Nothing is refitted.

        Args:
            images: Fresh normal images. Any that the monitor was fitted on, and copies of those, are left out.
            false_alarm: The new share of normal images that may be flagged.
            groups: Which images belong together, as in `fit`.
            force: Whether to go on even if the monitor flags most of the images.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.

        Returns:
            This monitor, with the new threshold.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UsageError: The monitor flags most of the images, which suggests that they are the wrong ones.
            WhyoodError: There are too few images for the rate. The monitor is left as it was.
        """
        fitted = self._require_fitted()
        rate, fresh = check_rate(self.false_alarm if false_alarm is None else false_alarm), None
        if images is None:
            held = len(fitted.calibration)
            require_images("the monitor's calibration set", held, held, count_needed(rate), rate)
        else:
            source = open_calibration(images, groups, rate, preprocessed=preprocessed)
            pipeline = self._open_pipeline(explaining=False)
            fresh = group_images(pipeline.read_for_scoring(source), groups, rate, pipeline)
            fitted = recalibrate_monitor(fitted, fresh, rate, None if force else self.false_alarm)
        return self._take_over(fitted, rate, fresh)

    @suggest_keywords
    def score(
        self,
        images: Images | None = None,
        *,
        features: Array | None = None,
        logits: Array | None = None,
        labels: Column | None = "auto",
        groups: Column | None = None,
        false_discovery: float | None = None,
        preprocessed: bool | None = None,
        write: Write | None = None,
        explain: int = MOST_EXPLAINED,
    ) -> Results:
        """Give each image a score, a p-value, a verdict and a reason.

        Args:
            images: The images to judge, in any form that `fit` takes, or one image.
            features: In place of `images`, the input of the model's last linear layer: (images, features).
            logits: In place of `images`, that layer's output: (images, classes).
            labels: The images' true classes: "auto" for subfolders or a column, "none", or one value for each image.
                The summary then gives the accuracy on all the images, and on those that are kept.
            groups: Which images belong together, as a video's frames do: "folder", a column's name, or one value for
                each image. Near-duplicates are grouped anyway.
            false_discovery: The share of the flagged images that may be normal, on average. It takes the place of
                `false_alarm`, and makes each verdict depend on the rest of the batch.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.
            write: A function that is handed the table's rows, as an Arrow table, as soon as they are final.
            explain: How many of the most unusual flagged images to explain, for `Results.report`. With 0 the rows
                keep their reasons, and no picture is kept.

        Returns:
            A row for each input, in order. One that can't be read has an error, and no verdict.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UsageError: Both or neither of images and outputs are given, or a detector reads more than the outputs;
                or the monitor is in int8, and its threshold would not hold for a float model's outputs.
            WhyoodError: The source can't be opened, or the outputs are not those of the monitor's model.

        Example:
            >>> results = monitor.score("photos/new")
            >>> trusted = predictions[~guard.score(features=features, logits=logits).rejected]
        """
        fitted = self._require_fitted()
        if (images is None) == (features is None and logits is None):
            raise UsageError("give score either images, or features= and logits=")
        if false_discovery is not None:
            false_discovery = check_rate(false_discovery, "the false discovery rate")
        _check_count(explain)
        batches: Iterable[Batch]
        if images is None:
            source, batch = make_batch(fitted.ensemble, features, logits, labels, groups)
            batches, backbone = [batch], None
            if self._models.is_int8:
                require_same_threshold(fitted.gallery)
        else:
            source = open_source(images, labels=labels, groups=groups, preprocessed=preprocessed)
            pipeline = self._open_pipeline(explaining=False)
            batches, backbone = pipeline.extract_for_scoring(source), pipeline.models.backbone
        run = RunInfo(
            source.name, fitted.calibration, self.false_alarm, false_discovery, self.facts_, len(source.skipped)
        )
        builder = ResultsBuilder(run, fitted.ensemble.detectors.scoring, write, explain, self._rules.roi)
        records = fitted.score(batches, builder, keep_unusual=explain > 0 and images is not None)
        results = builder.finish(partial(name_classes, space=fitted.ensemble.space, backbone=backbone))
        return self._explain_flagged(results, records, explain, builder.highest_rate) if records else results

    @suggest_keywords
    def check(
        self,
        images: Images,
        *,
        labels: Column | None = "auto",
        groups: Column | None = None,
        ood: Images | None = None,
        preprocessed: bool | None = None,
        explain: int = MOST_EXPLAINED,
    ) -> Results:
        """Rank the images of one uncleaned set, and flag the oddest `false_alarm` of them. It needs no `fit`.

        Args:
            images: The set, in any form that `fit` takes.
            labels: The images' classes: "auto" for subfolders or a column, "none", or one value for each image.
            groups: Which images belong together, as in `fit`.
            ood: Examples of unusual images, for the detectors that are fitted on some.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.
            explain: How many of the most unusual flagged images to explain, for `Results.report`. With 0 the rows
                keep their reasons, and no picture is kept.

        Returns:
            A row for each input, in order. A p-value is the image's rank within the set.

        Raises:
            UsageError: An option is wrong, or the monitor was loaded.
            UnsuitedError: A detector can't work with this model or these images.
            WhyoodError: There are too few images for the rate, or the model or the images can't be read.

        Example:
            >>> Monitor().check("scraped").report("report.html")
        """
        detectors, rate = self._parse_detectors(), self.false_alarm
        _check_count(explain)
        source = open_source(images, labels=labels, groups=groups, preprocessed=preprocessed)
        require_total(source, LEAST_TO_FIT)
        if ood is not None and not detectors.accepts_ood:
            raise UsageError(f"within one set, {join_first(detectors.scoring)} can't learn from --ood; vcn can")
        examples = open_examples(detectors, ood, preprocessed=preprocessed)
        preview = Preview.of(source)
        pipeline = open_pipeline(detectors, self.options, preview, Framing.parse(self.roi, self.resolution))
        unusual = pipeline.read_for_fitting(examples) if examples else None
        return Screening(pipeline, rate, self.seed, self.thumbnails).run(preview, groups, unusual, explain)

    @overload
    def explain(self, image: None = None, *, preprocessed: bool | None = None) -> Description: ...
    @overload
    def explain(self, image: Images, *, preprocessed: bool | None = None) -> Explanation: ...
    @suggest_keywords
    def explain(self, image: Images | None = None, *, preprocessed: bool | None = None) -> Explanation | Description:
        """Show why one image gets its verdict; or with no image, what the monitor has learned.

        Args:
            image: One image: a file, a URL, a PIL image, an array, or a name from `Results.flagged`.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.

        Returns:
            The image's `Explanation`, or the monitor's `Description`. Either draws itself in a notebook.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UsageError: `image` holds more than one image, or none.
            ImageError: The image can't be read.

        Example:
            >>> why = monitor.explain("photos/new/17.jpg")
            >>> why.reason, why.neighbours
            >>> why.save("why.html")
        """
        fitted = self._require_fitted()
        if image is None:
            return fitted.describe(self.facts_)
        if isinstance(image, FlaggedName):
            source = Source.of(image.sample.path, [image.sample])
        else:
            source = open_image_or_member(image, preprocessed=preprocessed)
        records = [Record(sample) for sample in islice(source, 2)]
        if len(records) != 1:
            raise UsageError(f"explain takes one image, and {source.name} has {'more' if records else 'none'}")
        (explanation,) = fitted.explain_records(records, self._open_pipeline(explaining=True).plan, self.false_alarm)
        if explanation is None:
            raise ImageError(f"{records[0].sample.path}: {records[0].error}")
        return explanation

    @suggest_keywords
    def heat_maps(self, images: Images, *, preprocessed: bool | None = None) -> Iterator[np.ndarray | None]:
        """Show how unusual each pixel of each image is, whether it is flagged or not.

        Args:
            images: The images, in any form that `score` takes.
            preprocessed: What float arrays hold: model inputs if True, values from 0 to 1 if False. With None they
                are refused.

        Yields:
            For each input in order, floats (height, width) for the upright source image, or None if it can't be read.
            A typical part is 0, and one above 1 raises the alarm.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UnsuitedError: None of its detectors looks at regions.
        """
        fitted, pipeline = self._require_fitted(), self._open_pipeline(explaining=False)
        for batch in pipeline.extract_for_scoring(open_source(images, preprocessed=preprocessed)):
            yield from fitted.map_heat(batch, pipeline.plan, self.false_alarm)

    def save(self, path: StrPath) -> None:
        """Write the monitor to one portable file, which holds no code and works without the normal images.

        Args:
            path: The file to write, by custom with the suffix .whyood.

        Raises:
            NotFittedError: The monitor has not been fitted.
            WhyoodError: The file can't be written. An earlier one is left as it was.
        """
        fitted = self._require_fitted()
        MonitorFile(fitted, self._models.state(), self._rules, self.false_alarm, self.facts_).write(path)

    def export(self, path: StrPath) -> None:
        """Write the monitor as one ONNX file, which ONNX Runtime runs without PyTorch or whyood.

        Its input `image` is uint8 RGB (height, width, 3), of any size. Its outputs are `score`, `p_value`, `is_ood`
        and, where a detector looks at regions, `heat`.

        Args:
            path: The file to write, by custom with the suffix .onnx.

        Raises:
            NotFittedError: The monitor has not been fitted.
            UnsuitedError: A detector needs gradients or objects, or its code can't be converted.
            WhyoodError: The model can't be converted, or the file can't be written. An earlier one is left as it was.

        Example:
            >>> Monitor.load("rooms.whyood").export("rooms.onnx")
        """
        from whyood.monitor.exporting import export_monitor, require_exportable  # it takes seconds to import

        fitted = self._require_fitted()
        require_exportable(fitted.ensemble.detectors)
        pipeline = self._open_pipeline(explaining=False)
        plan = Pipeline.of(pipeline.models.on_cpu(), pipeline.detectors, self._rules).scoring_plan
        content = export_monitor(fitted, plan, self.false_alarm)
        with atomic_write(path) as stream:
            stream.write(content)

    @classmethod
    @suggest_keywords
    def load(
        cls,
        path: StrPath,
        model: Model | None = None,
        detectors: Detectors | None = None,
        *,
        weights: StrPath | None = None,
        preprocess: Preprocessing | None = None,
        detections: StrPath | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache: bool = True,
        ray: str | None = None,
    ) -> Self:
        """Read a monitor that `save` wrote. Loading never imports code that the file names.

        Args:
            path: The monitor's file.
            model: Your own model again, if the monitor was fitted with code of yours. The saved weights are loaded
                into a copy of it. It isn't needed to score features and logits.
            detectors: Your own detectors again, if the monitor has any.
            weights: A file of the weights that the monitor was fitted with, in place of the saved ones.
            preprocess: The preprocessing that you expect. It must be that which the monitor was fitted with.
            detections: The objects in the new images, if the monitor was fitted on such a file.
            device: Where the models run: "auto", "cpu", "cuda", "cuda:1" or "mps".
            precision: "float32", "bfloat16", "float16", "int8", or "auto" for that which the monitor was fitted in.
            cache: Whether to keep the models' outputs on disk, and reuse them.
            ray: The HOST:PORT of a Ray cluster to run the models on, or "auto" for that of this machine.

        Returns:
            A monitor that can score, explain, and be updated and recalibrated, but not be fitted again.

        Raises:
            WhyoodError: The file is missing or damaged, or the model is not the one that it was fitted with.

        Example:
            >>> Monitor.load("rooms.whyood").score("photos/new")
        """
        options, file = ModelOptions.from_arguments(locals()), MonitorFile.read(path, detectors)
        ensemble, saved = file.fitted.ensemble, SavedModels(file.models, options)
        monitor = cls(false_alarm=file.false_alarm, seed=ensemble.seed, thumbnails=ensemble.keep_images)
        monitor.options, monitor.facts_ = options, file.facts
        monitor.detectors = list(ensemble.detectors.scoring.values())
        monitor.context = list(ensemble.detectors.context.values())
        monitor._fitted, monitor._models, monitor._rules = file.fitted, saved, file.rules
        if not saved.lacks_user_code:  # opening the backbone checks it
            ensemble.attach_network(saved.open(with_finder=False).network)
        return monitor

    @property
    def threshold_(self) -> float:
        """The score above which an image is flagged."""
        return self._require_fitted().calibration.threshold(self.false_alarm)

    @property
    def classes_(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the head's outputs."""
        return self._require_fitted().ensemble.space.classes

    @property
    def columns_(self) -> list[str]:
        """The detectors' names, as they follow `score_` in the table."""
        return list(self._require_fitted().ensemble.detectors.scoring)

    def __repr__(self) -> str:
        if self._fitted is None:
            return "Monitor()"
        return "\n".join(["Monitor", *(f"  {name}: {fact}" for name, fact in self.facts_.items())])

    def _require_fitted(self) -> FittedMonitor:
        if self._fitted is None:
            raise NotFittedError("the monitor is not fitted yet: call fit first")
        return self._fitted

    def _take_over(self, fitted: FittedMonitor, rate: float, *read: ImageSet | None) -> Self:
        """Become `fitted`, with its facts and the failures of the sets that were `read` for it."""
        self._fitted, self.false_alarm, self.failed_ = fitted, rate, _report_failures(*read)
        self.facts_ = describe_threshold(self.facts_, fitted, rate)
        if not fitted.calibration.reaches(rate):
            log.warning(
                "The monitor gives scores and a ranking, but no verdicts: a false-alarm rate of %g takes %d "
                "independent images to set a threshold on, and it has %d.",
                *(rate, count_needed(rate), len(fitted.calibration)),
            )
        return self

    def _parse_detectors(self) -> DetectorSet:
        if isinstance(self._models, SavedModels):
            raise UsageError("a loaded monitor can be updated, but not fitted again: make a new Monitor")
        if isinstance(self.context, bool):
            return parse_detectors(self.detectors, _CONTEXT if self.context else None, self.options)
        return parse_detectors(self.detectors, self.context, self.options)

    def _open_pipeline(self, *, explaining: bool) -> Pipeline:
        """Return the fitted detectors' pipeline. A loaded monitor opens a finder for context only for `explaining`."""
        detectors, models = self._require_fitted().ensemble.detectors, self._models
        if isinstance(models, SavedModels):
            used = detectors.members if explaining else detectors.scoring
            models = models.open(with_finder=needs_finder(used.values()))
        if detectors.reads_backbone and models.backbone is None:
            raise UsageError("this monitor was fitted on a model's outputs, so it takes features=, and no images")
        return Pipeline.of(models, detectors, self._rules)

    def _explain_flagged(self, results: Results, records: dict[int, Record], most: int, rate: float) -> Results:
        """Explain the most unusual images. The verdicts stand even where that fails, as when a model can't be had."""
        rows = [row for row in choose_rows_to_explain(results, most) if row in records]
        explanations: list[Explanation | None] = [None] * len(rows)
        try:
            if rows:
                plan = self._open_pipeline(explaining=True).plan
                explanations = self._require_fitted().explain_records([records[row] for row in rows], plan, rate)
        except WhyoodError as error:
            log.warning("The flagged images have reasons, but no further evidence: %s", error)
        return add_explanations(results, dict(zip(rows, explanations, strict=True)))


def _check_count(explain: int) -> None:
    if isinstance(explain, bool) or not isinstance(explain, int) or explain < 0:
        raise UsageError(f"explain is the number of flagged images to explain, from 0 up, not {explain!r}")


def _report_failures(*sets: ImageSet | None) -> list[tuple[str, str]]:
    """Warn of the inputs that couldn't be read, and return the path and error of each."""
    failures = [failure for images in sets if images for failure in images.failures]
    if failures:
        log.warning("Left out, as unreadable: %s.", join_first(f"{path} ({error})" for path, error in failures))
    return failures

"""The CODE detector."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from whyood import progress
from whyood.detectors.arrays import Array, Arrays
from whyood.detectors.base import Detector
from whyood.detectors.code import calibration, matching, readers
from whyood.detectors.code.evidence import ClassPatterns, Pattern, PatternEvidence, PatternGallery, PatternMatch
from whyood.detectors.code.pictures import encode_mask, encode_picture
from whyood.detectors.code.references import MOST_SIDE, References
from whyood.detectors.code.saliency import Tracer, find_coarse_regions
from whyood.detectors.code.sharing import learn_on_cluster
from whyood.detectors.code.starts import Start
from whyood.detectors.code.training import TrainingSettings, learn_kernels
from whyood.detectors.code.wording import ClassMatch, write_reason
from whyood.detectors.numerics.logits import predict_classes
from whyood.errors import UnsuitedError, WhyoodError
from whyood.models.preprocess import Preprocess
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store
from whyood.specs import suggest_keywords

# A smaller part in a shortfall of confidence is not worth naming another class for.
_NOTICEABLE = 0.01


@dataclass
class CODE(Detector):
    """How weakly an image shows the recurring patterns of the classes that it is taken for.

    Each class c learns `patterns` kernels k_ci on the last feature map v (N, C, H, W), each of which matches one
    place in the class's images, and another place than the rest. With H_ci = max over positions of ⟨v, k_ci⟩, and
    μ_ci and σ_ci its location and scale in the class's normal images,
    C_c = mean_i sigmoid((H_ci − μ_ci)/σ_ci) and score = −Σ_c softmax(z)_c·C_c, or −C_ŷ with `top_class`.
    C_c is 0 for a class without patterns. Without logits, ŷ is the class with the greatest C_c, and stands alone.
    Xu-Darme et al., "Contextualised Out-of-Distribution Detection using Pattern Identification", 2023.

    Args:
        patterns: The number of patterns of each class.
        top_class: Whether to score by the predicted class alone.
        calibration: "moments" for μ and σ as mean and standard deviation, or "logistic" for a logistic fit.
        epochs: The passes over each class.
        batch: The images of one class in a step.
        rate: The learning rate.
        unicity: The weight of the loss that keeps a class's patterns apart.
        window: The side of the locality window, which is odd.
        start: "parts" to start each kernel near a cell that recurs in the class, or "random".
        augment: Whether to flip and shift each image in each epoch, which runs the model again.
        validation: The share of each class that is held out to choose its best epoch. At 0, the last is kept.
        reference: Which normal image stands for a pattern: the "typical" one, or the "strongest".
        threshold: The confidence at or below which a pattern is missing. It changes explanations, and no score.
        samples: SmoothGrad's noisy copies. At 0, masks come from the feature map.
        traced: How many references get SmoothGrad masks in the gallery and in a saved file.

    Example:
        >>> code = CODE(patterns=6).fit(maps=maps, labels=labels)
        >>> code.explain(maps=new[:1]).findings
    """

    patterns: int = 4
    top_class: bool = False
    calibration: Literal["moments", "logistic"] = "moments"
    epochs: int = 10
    batch: int = 4
    rate: float = 5e-4
    unicity: float = 1.0
    window: int = 3
    start: Start = "parts"
    augment: bool = False
    validation: float = 0.0
    reference: Literal["typical", "strongest"] = "typical"
    threshold: float = 0.3
    samples: int = 10
    traced: int = 64

    wants = Need.LOGITS | Need.PIXELS
    scoring_needs = Need.MAPS
    evidence = "it lacks the recurring patterns of the class that it is taken for"

    @property
    def needs(self) -> Need:
        """The last feature map and the labels, and with `augment` the pixels."""
        return Need.MAPS | Need.LABELS | (Need.PIXELS if self.augment else Need.NOTHING)

    def _check_settings(self) -> None:
        self._require(1 <= self.patterns <= 64, "patterns must be from 1 to 64")
        self._require(self.epochs >= 1 and self.batch >= 1, "epochs and batch must be 1 or more")
        self._require(0 < self.rate <= 1, "rate must be above 0, and at most 1")
        self._require(self.unicity >= 0, "unicity must be 0 or more")
        self._require(self.window >= 1 and self.window % 2 == 1, "window must be odd, and 1 or more")
        self._require(0 <= self.validation < 1, "validation must be 0 or more, and below 1")
        self._require(0 < self.threshold < 1, "threshold must be between 0 and 1")
        self._require(0 <= self.samples <= 1000, "samples must be from 0 to 1000")
        self._require(self.traced >= 0, "traced must be 0 or more")

    # Learning.

    def _fit(self, data: Store) -> None:
        maps = data.signals.require("maps")
        if maps.shape[2:].numel() < 2:
            raise UnsuitedError("needs a feature map larger than 1 x 1")
        every = _list_class_rows(data)
        members = {number: rows for number, rows in every.items() if len(rows) > 1}
        if not members:
            raise UnsuitedError("needs a class with at least two images")
        self.classes_ = torch.tensor(list(members))
        self.sizes_ = torch.tensor([len(rows) for rows in members.values()])
        self.without_ = [number for number in every if number not in members]
        self.kernels_ = self._learn(data.signals, members)

        fit = calibration.fit_moments if self.calibration == "moments" else calibration.fit_logistic
        columns = []
        for rows, kernels in zip(members.values(), self.kernels_, strict=True):
            batches = Store(Signals(maps=maps), rows).batches()
            peaks = torch.cat([matching.find_peaks(batch.require("maps"), kernels) for batch in batches]).double()
            location, scale = fit(peaks)
            shares = (calibration.compute_confidence(peaks, location, scale) > self.threshold).double().mean(0)
            chosen = (peaks - location).abs().argmin(0) if self.reference == "typical" else peaks.argmax(0)
            columns.append((location, scale, shares, rows[chosen]))
        self.locations_, self.scales_, self.shares_, chosen = map(torch.stack, zip(*columns, strict=True))
        references = References.collect(
            data.signals,
            chosen.flatten().tolist(),
            self.kernels_.flatten(0, 1),
            self._preprocess,
            self.context.keep_images,
        )
        self.references_ = vars(references)

    def _learn(self, signals: Signals, members: dict[int, Tensor]) -> Tensor:
        network, seed = self.context.network, self.context.seed
        augmenting = self.network if self.augment else None
        settings: dict[str, Any] = {**self.settings(), "seed": seed}
        recipe = TrainingSettings(*(settings[item.name] for item in fields(TrainingSettings)))
        with progress.task("Learning patterns", self.epochs * int(self.sizes_.sum())) as advance:
            if self.context.workers:
                return learn_on_cluster(self.context.workers, signals, members, recipe, augmenting, advance)
            read = readers.make_reader(signals, network.device if network else "cpu", augmenting, seed)
            return learn_kernels(read, members, recipe, advance)

    # Scoring.

    def _score(self, signals: Signals) -> Tensor:
        maps, logits = signals.require("maps"), self._check_logits(signals)
        if logits is None:
            return -self._compute_confidences(maps).mean(2).amax(1)
        if self.top_class:
            indices, known = self._index_classes(predict_classes(logits))
            peaks = matching.correlate(maps, self.kernels_[indices]).amax((2, 3))
            return (
                -calibration.compute_confidence(peaks, self.locations_[indices], self.scales_[indices]).mean(1) * known
            )
        return -(logits.double().softmax(1)[:, self.classes_] * self._compute_confidences(maps).mean(2)).sum(1)

    def _compute_confidences(self, maps: Tensor) -> Tensor:
        """Compute the confidences C_ci, as (N, classes with patterns, patterns)."""
        peaks = matching.find_peaks(maps, self.kernels_.flatten(0, 1)).unflatten(1, self.locations_.shape)
        return calibration.compute_confidence(peaks, self.locations_, self.scales_)

    def _check_logits(self, signals: Signals) -> Tensor | None:
        if signals.logits is None and self._require_fitted().get("logits", 1) > 1:
            raise UnsuitedError("was fitted with logits, and weighs the classes by them: pass logits=")
        if signals.logits is not None and signals.logits.shape[1] <= self._last_class:
            raise UnsuitedError(f"has a class {self._last_class}, but only {signals.logits.shape[1]} logits")
        return signals.logits

    def _index_classes(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Where each class is among those with patterns, and whether it is there at all."""
        indices = torch.searchsorted(self.classes_, numbers).clamp_max(len(self.classes_) - 1)
        return indices, self.classes_[indices] == numbers

    def _predict_classes(self, signals: Signals) -> Tensor:
        logits = self._check_logits(signals)
        if logits is None:
            return self.classes_[self._compute_confidences(signals.require("maps")).mean(2).argmax(1)]
        return predict_classes(logits)

    # Explaining.

    def reasons(self, signals: Signals) -> list[str]:
        """Name the class that the image is taken for, and another if that one costs it more confidence."""
        self._require_fitted()
        with self._full_precision():
            return [
                text
                for batch in Store(signals.only(Need.MAPS | Need.LOGITS)).batches()
                for text in self._write_reasons(batch)
            ]

    def _write_reasons(self, signals: Signals) -> list[str]:
        confidences, tops = self._compute_confidences(signals.require("maps")), self._predict_classes(signals)
        rivals = tops
        if signals.logits is not None and not self.top_class:
            # Each class's part in the image's shortfall from the 0.5 of a typical one.
            shortfalls = torch.full(signals.logits.shape, 0.5, dtype=torch.float64)
            shortfalls[:, self.classes_] -= confidences.mean(2)
            worst, classes = (shortfalls * signals.logits.double().softmax(1)).max(1)
            rivals = classes.where(worst > _NOTICEABLE, tops)

        def match_classes(numbers: Tensor) -> list[ClassMatch]:
            indices, known = self._index_classes(numbers)
            shown = confidences[torch.arange(len(numbers)), indices]
            columns = (known * self.patterns, (shown <= self.threshold).sum(1), shown.mean(1))
            return list(
                map(
                    ClassMatch,
                    map(self._name_class, numbers.tolist()),
                    *(column.tolist() for column in columns),
                    strict=True,
                )
            )

        pairs = zip(match_classes(tops), match_classes(rivals), (rivals != tops).tolist(), strict=True)
        return [write_reason(top, rival if differs else None) for top, rival, differs in pairs]

    @suggest_keywords
    def explain(
        self,
        signals: Signals | None = None,
        *,
        maps: Array | None = None,
        logits: Array | None = None,
        features: Array | None = None,
        pixels: Array | None = None,
    ) -> PatternEvidence:
        """Show the patterns of one image's top class: each where the image has it, beside its reference.

        Args:
            signals: The image's signals, in place of the arrays.
            maps: Its last feature map, as (1, channels, height, width).
            logits: Its logits, as (1, classes).
            features: Its features, from which logits follow where `fit` was given a head.
            pixels: Its input, as (1, channels, height, width), for the picture and for exact masks.

        Returns:
            The class, with a match for each of its patterns.

        Raises:
            NotFittedError: `fit` has not been called.
            WhyoodError: The arrays are not those of one image.
        """
        widths = self._require_fitted()
        arrays = Arrays(features, logits, maps, pixels)
        one = self._read_input(signals, arrays, self.scoring_needs, fitting=False).take(slice(None))
        shape = tuple(one.require("maps").shape)
        if shape[:2] != (1, widths["maps"]):
            raise WhyoodError(f"code explains one map of {widths['maps']} channels, not {shape}")
        with self._full_precision():
            number = self._predict_classes(one)
            index, known = self._index_classes(number)
            findings = self._match_patterns(one, int(index)) if known else []
        picture = encode_picture(one, self._preprocess, MOST_SIDE)
        return PatternEvidence(self._name_class(int(number)), self.threshold, picture, findings)

    def _match_patterns(self, one: Signals, index: int) -> list[PatternMatch]:
        kernels, tracer = self.kernels_[index], self._tracer
        correlations = matching.correlate(one.require("maps"), kernels)[0]
        peaks, cells = correlations.flatten(1).max(1)
        confidences = calibration.compute_confidence(peaks, self.locations_[index], self.scales_[index])
        present = (confidences > self.threshold).nonzero()[:, 0].tolist()
        masks = {}
        if present:
            traced = None
            if tracer and one.pixels is not None:
                traced = tracer.trace_regions(one.pixels[0], kernels[present], correlations[present])
            masks = dict(
                zip(present, map(encode_mask, traced or find_coarse_regions(correlations[present])), strict=True)
            )
        width = correlations.shape[2]
        return [
            PatternMatch(pattern, float(confidences[i]), i in masks, divmod(int(cells[i]), width), masks.get(i))
            for i, pattern in enumerate(self._list_patterns(index, fine=True))
        ]

    def describe(self) -> PatternGallery:
        """Each class's patterns in their references, the largest classes first."""
        self._require_fitted()
        fine = self._trace_largest()
        classes = [
            ClassPatterns(
                self._name_class(int(self.classes_[index])),
                int(self.sizes_[index]),
                self._list_patterns(index, index in fine),
            )
            for index in self._sort_by_size()
        ]
        return PatternGallery(classes, [str(self._name_class(number)) for number in self.without_])

    def state(self) -> dict[str, Any]:
        """Return what is saved, which includes the traced masks of the gallery."""
        self._require_fitted()
        self._trace_largest()
        return super().state()

    def _sort_by_size(self) -> list[int]:
        return self.sizes_.argsort(descending=True, stable=True).tolist()

    def _trace_largest(self) -> list[int]:
        """Trace the references of as many classes as `traced` allows, and return the indices of those."""
        indices = self._sort_by_size()[: self.traced // self.patterns]
        with progress.task("Tracing patterns", len(indices)) as advance:
            for index in indices:
                self._trace(index)
                advance(1)
        return indices

    def _trace(self, index: int) -> None:
        with self._full_precision():
            for row, kernel in enumerate(self.kernels_[index], index * self.patterns):
                References(**self.references_).trace(row, kernel, self._tracer)

    def _list_patterns(self, index: int, fine: bool) -> list[Pattern]:
        if fine:
            self._trace(index)
        references, shares = References(**self.references_), self.shares_[index].tolist()
        return [Pattern(references.show(row, fine=fine), s) for row, s in enumerate(shares, index * self.patterns)]

    def _name_class(self, number: int) -> str | None:
        alone = self._require_fitted().get("logits", 1) == len(self.classes_) + len(self.without_) == 1
        if alone and number == self.classes_[0]:
            return None
        return self.context.class_name(number) if self.context.classes else f"class {number}"

    @cached_property
    def _last_class(self) -> int:
        return int(self.classes_[-1])

    @property
    def _preprocess(self) -> Preprocess | None:
        return self.context.network.preprocess if self.context.network else None

    @property
    def _tracer(self) -> Tracer | None:
        network = self.context.network
        return Tracer(network, self.samples, self.context.seed) if network and self.samples else None


def _list_class_rows(data: Store) -> dict[int, Tensor]:
    """Each class's rows of `data.signals`, in an order that follows the images' content where that is known."""
    order = data.order_by_digest()
    rows = order if data.rows is None else data.rows[order]
    labels, order = data.signals.require("labels")[rows].sort(stable=True)
    numbers, counts = labels.unique_consecutive(return_counts=True)
    return dict(zip(numbers.tolist(), rows[order].split(counts.tolist()), strict=True))

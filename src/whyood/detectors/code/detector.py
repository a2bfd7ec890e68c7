from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from torch import Tensor

from whyood import progress
from whyood.detectors.base import Detector
from whyood.detectors.code import calibration, matching, readers
from whyood.detectors.code.evidence import ClassPatterns, Finding, Pattern, PatternEvidence, PatternGallery
from whyood.detectors.code.pictures import mask_file, picture_of
from whyood.detectors.code.references import MOST_SIDE, References
from whyood.detectors.code.saliency import Tracer, coarse_regions
from whyood.detectors.code.sharing import learn_shared
from whyood.detectors.code.starts import Start
from whyood.detectors.code.training import Recipe, learn_kernels
from whyood.detectors.code.wording import Showing, reason
from whyood.detectors.numerics.logits import predicted
from whyood.errors import UnsuitedError, WhyoodError
from whyood.models.preprocess import Preprocess
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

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
        every = _members(data)
        members = {number: rows for number, rows in every.items() if len(rows) > 1}
        if not members:
            raise UnsuitedError("needs a class with at least two images")
        self.classes_ = torch.tensor(list(members))
        self.sizes_ = torch.tensor([len(rows) for rows in members.values()])
        self.without_ = [number for number in every if number not in members]
        self.kernels_ = self._learn(data.signals, members)

        fit = calibration.moments if self.calibration == "moments" else calibration.logistic
        columns = []
        for rows, kernels in zip(members.values(), self.kernels_, strict=True):
            batches = Store(Signals(maps=maps), rows).batches()
            peaks = torch.cat([matching.peaks(batch.require("maps"), kernels) for batch in batches]).double()
            location, scale = fit(peaks)
            shares = (calibration.confidence(peaks, location, scale) > self.threshold).double().mean(0)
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
        recipe = Recipe(*(settings[item.name] for item in fields(Recipe)))
        with progress.task("Learning patterns", self.epochs * int(self.sizes_.sum())) as advance:
            if self.context.workers:
                return learn_shared(self.context.workers, signals, members, recipe, augmenting, advance)
            read = readers.of(signals, network.device if network else "cpu", augmenting, seed)
            return learn_kernels(read, members, recipe, advance)

    # Scoring.

    def _score(self, signals: Signals) -> Tensor:
        maps, logits = signals.require("maps"), self._logits(signals)
        if logits is None:
            return -self._confidences(maps).mean(2).amax(1)
        if self.top_class:
            places, known = self._places(predicted(logits))
            peaks = matching.correlations(maps, self.kernels_[places]).amax((2, 3))
            return -calibration.confidence(peaks, self.locations_[places], self.scales_[places]).mean(1) * known
        return -(logits.double().softmax(1)[:, self.classes_] * self._confidences(maps).mean(2)).sum(1)

    def _confidences(self, maps: Tensor) -> Tensor:
        """C_ci (N, classes with patterns, patterns)."""
        peaks = matching.peaks(maps, self.kernels_.flatten(0, 1)).unflatten(1, self.locations_.shape)
        return calibration.confidence(peaks, self.locations_, self.scales_)

    def _logits(self, signals: Signals) -> Tensor | None:
        if signals.logits is None and self._fitted().get("logits", 1) > 1:
            raise UnsuitedError("was fitted with logits, and weighs the classes by them: pass logits=")
        if signals.logits is not None and signals.logits.shape[1] <= self.classes_[-1]:
            raise UnsuitedError(f"has a class {int(self.classes_[-1])}, but only {signals.logits.shape[1]} logits")
        return signals.logits

    def _places(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Where each class is among those with patterns, and whether it is there at all."""
        places = torch.searchsorted(self.classes_, numbers).clamp_max(len(self.classes_) - 1)
        return places, self.classes_[places] == numbers

    def _top_classes(self, signals: Signals) -> Tensor:
        logits = self._logits(signals)
        if logits is None:
            return self.classes_[self._confidences(signals.require("maps")).mean(2).argmax(1)]
        return predicted(logits)

    # Explaining.

    def reasons(self, signals: Signals) -> list[str]:
        """Name the class that the image is taken for, and another if that one costs it more confidence."""
        self._fitted()
        with self._working():
            return [
                text for batch in Store(signals.only(Need.MAPS | Need.LOGITS)).batches() for text in self._why(batch)
            ]

    def _why(self, signals: Signals) -> list[str]:
        confidences, tops = self._confidences(signals.require("maps")), self._top_classes(signals)
        rivals = tops
        if signals.logits is not None and not self.top_class:
            # Each class's part in the image's shortfall from the 0.5 of a typical one.
            shortfalls = torch.full(signals.logits.shape, 0.5, dtype=torch.float64)
            shortfalls[:, self.classes_] -= confidences.mean(2)
            worst, classes = (shortfalls * signals.logits.double().softmax(1)).max(1)
            rivals = classes.where(worst > _NOTICEABLE, tops)

        def showings(numbers: Tensor) -> list[Showing]:
            places, known = self._places(numbers)
            own = confidences[torch.arange(len(numbers)), places]
            columns = (known * self.patterns, (own <= self.threshold).sum(1), own.mean(1))
            return list(map(Showing, map(self._label, numbers.tolist()), *(column.tolist() for column in columns)))

        pairs = zip(showings(tops), showings(rivals), (rivals != tops).tolist(), strict=True)
        return [reason(top, rival if differs else None) for top, rival, differs in pairs]

    def explain(self, signals: Signals | None = None, **arrays: Any) -> PatternEvidence:
        """The patterns of one image's top class: each where the image shows it, beside its reference."""
        widths = self._fitted()
        one = self._read(signals, arrays, self.scoring_needs, fitting=False).take(slice(None))
        maps = one.require("maps")
        if maps.shape[:2] != (1, widths["maps"]):
            raise WhyoodError(f"code explains one map of {widths['maps']} channels, not {tuple(maps.shape)}")
        with self._working():
            number = self._top_classes(one)
            place, known = self._places(number)
            findings = self._findings(one, int(place)) if known else []
        picture = picture_of(one, self._preprocess, MOST_SIDE)
        return PatternEvidence(self._label(int(number)), self.threshold, picture, findings)

    def _findings(self, one: Signals, place: int) -> list[Finding]:
        kernels, tracer = self.kernels_[place], self._tracer
        correlations = matching.correlations(one.require("maps"), kernels)[0]
        peaks, cells = correlations.flatten(1).max(1)
        confidences = calibration.confidence(peaks, self.locations_[place], self.scales_[place])
        present = (confidences > self.threshold).nonzero()[:, 0].tolist()
        masks = {}
        if present:
            traced = None
            if tracer and one.pixels is not None:
                traced = tracer.regions(one.pixels[0], kernels[present], correlations[present])
            masks = dict(zip(present, map(mask_file, traced or coarse_regions(correlations[present])), strict=True))
        width = correlations.shape[2]
        return [
            Finding(pattern, float(confidences[i]), i in masks, divmod(int(cells[i]), width), masks.get(i))
            for i, pattern in enumerate(self._patterns(place, fine=True))
        ]

    def describe(self) -> PatternGallery:
        """Each class's patterns in their references, the largest classes first."""
        self._fitted()
        fine = self._trace_largest()
        classes = [
            ClassPatterns(
                self._label(int(self.classes_[place])), int(self.sizes_[place]), self._patterns(place, place in fine)
            )
            for place in self._by_size()
        ]
        return PatternGallery(classes, [str(self._label(number)) for number in self.without_])

    def state(self) -> dict[str, Any]:
        """A saved detector holds its gallery's masks."""
        self._fitted()
        self._trace_largest()
        return super().state()

    def _by_size(self) -> list[int]:
        return self.sizes_.argsort(descending=True, stable=True).tolist()

    def _trace_largest(self) -> list[int]:
        """Trace the references of as many classes as `traced` allows, and return the places of those."""
        places = self._by_size()[: self.traced // self.patterns]
        with progress.task("Tracing patterns", len(places)) as advance:
            for place in places:
                self._trace(place)
                advance(1)
        return places

    def _trace(self, place: int) -> None:
        with self._working():
            for row, kernel in enumerate(self.kernels_[place], place * self.patterns):
                References(**self.references_).trace(row, kernel, self._tracer)

    def _patterns(self, place: int, fine: bool) -> list[Pattern]:
        if fine:
            self._trace(place)
        references, shares = References(**self.references_), self.shares_[place].tolist()
        return [Pattern(references.show(row, fine=fine), s) for row, s in enumerate(shares, place * self.patterns)]

    def _label(self, number: int) -> str | None:
        alone = self._fitted().get("logits", 1) == len(self.classes_) + len(self.without_) == 1
        if alone and number == self.classes_[0]:
            return None
        return self.context.class_name(number) if self.context.classes else f"class {number}"

    @property
    def _preprocess(self) -> Preprocess | None:
        return self.context.network.preprocess if self.context.network else None

    @property
    def _tracer(self) -> Tracer | None:
        network = self.context.network
        return Tracer(network, self.samples, self.context.seed) if network and self.samples else None


def _members(data: Store) -> dict[int, Tensor]:
    """Each class's rows of `data.signals`, in an order that follows the images' content where that is known."""
    rows = torch.arange(len(data)) if data.rows is None else data.rows
    if data.signals.digests is not None:
        rows = rows[data.gather("digests").argsort(stable=True)]
    labels, order = data.signals.require("labels")[rows].sort(stable=True)
    numbers, counts = labels.unique_consecutive(return_counts=True)
    return dict(zip(numbers.tolist(), rows[order].split(counts.tolist()), strict=True))

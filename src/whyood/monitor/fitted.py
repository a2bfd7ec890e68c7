"""From signals to verdicts and explanations: a fitted ensemble, with its fusion and calibration."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from whyood import progress
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.patch import Region
from whyood.ensemble.ensemble import Ensemble
from whyood.errors import UnsuitedError, join_first
from whyood.extraction.input_table import tabulate_inputs
from whyood.extraction.plan import ExtractionPlan
from whyood.extraction.record import Batch, Record
from whyood.monitor.gallery import Gallery
from whyood.monitor.threshold import Threshold
from whyood.monitor.views import Views
from whyood.results.builder import ResultsBuilder
from whyood.results.calibration import Calibration
from whyood.results.explanation import Description, Example, Explanation, Finding
from whyood.results.regions import place_heat
from whyood.results.verdicts import Verdicts, add_known_note
from whyood.signals.signals import Signals


@dataclass(frozen=True, eq=False)
class FittedMonitor:
    """All that a monitor has learned. It judges signals, and leaves computing them to a pipeline."""

    ensemble: Ensemble
    fusion: Fusion | None
    """None for a single detector, whose score stands as it is."""
    threshold: Threshold
    gallery: Gallery
    fitted: np.ndarray
    """Sorted digests of the images that anything was fitted on."""
    held_out: np.ndarray
    """Sorted digests of the images that have ever calibrated."""
    added: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Sorted digests of the normal images that updates have added."""

    @property
    def calibration(self) -> Calibration:
        """The scores of normal images that p-values are ranks among."""
        return self.threshold.calibration

    def score(self, batches: Iterable[Batch], builder: ResultsBuilder, *, keep_unusual: bool) -> dict[int, Record]:
        """Add the verdicts on each batch to `builder`. If asked, return the records of the most unusual rows."""
        kept: dict[int, Record] = {}
        start = 0
        for batch in batches:
            verdicts = self.judge(batch.signals, builder.highest_rate) if len(batch.signals) else None
            builder.add(tabulate_inputs(batch.records), batch.signals, verdicts)
            if keep_unusual and verdicts:
                readable = [(row, record) for row, record in enumerate(batch.records, start) if record.error is None]
                for row, record in compress(readable, verdicts.p_values <= builder.highest_rate):
                    builder.kept_samples.add(row, record.sample)
                rows = builder.highlights.unusual_rows
                kept = {row: kept[row] if row < start else batch.records[row - start].copy() for row in rows}
            start += len(batch.records)
        return kept

    def judge(self, signals: Signals, rate: float, columns: np.ndarray | None = None) -> Verdicts:
        """Judge some images, with a reason for each p-value up to `rate`.

        `columns` are the detectors' scores, if these are already known.
        """
        signals, count = self.ensemble.add_logits(signals), len(signals)
        if columns is None:
            columns = self.ensemble.score_columns(signals)
        rises = self.compute_rises(signals)
        scores, p_values = (part.numpy() for part in self.rank_scores(torch.from_numpy(columns), rises))
        known, confirmed = self.recognise(signals)
        p_values = np.where(confirmed, 1 / self.calibration.steps, np.where(known & (p_values <= rate), 1, p_values))

        leaders = self.fusion.find_leaders(columns) if self.fusion else np.zeros(count, int)
        reasons, classes, confidences = np.full(count, None), np.full(count, None), np.full(count, np.nan)
        regions = np.full(count, None)
        if len(rows := np.flatnonzero(p_values <= rate)):
            reasons[rows], regions[rows] = self._find_causes(signals[rows.tolist()], leaders[rows], rate)
        if rises is not None:
            rise, kinds = (part.numpy() for part in rises.max(1))
            for row in np.flatnonzero((p_values <= rate) & (2 * rise > scores - np.median(self.calibration.scores))):
                label = self.threshold.kinds[kinds[row]].label
                reasons[row], leaders[row] = "like the known unusual examples" + (f" of {label}" if label else ""), -1
        reasons[confirmed] = "one of the known unusual examples"
        if signals.logits is not None:
            classes[:] = [self.ensemble.space.classes[number] for number in predict_classes(signals.logits).tolist()]
            confidences = signals.logits.double().softmax(1).amax(1).numpy()
        return Verdicts(scores, p_values, columns, leaders, classes, confidences, reasons, known, regions)

    def _find_causes(self, flagged: Signals, leaders: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's reason and region: its leading detector's, or another's region that passes 1."""
        reasons, regions = np.full((2, len(flagged)), None)
        alarms = self.find_alarms(rate)
        for column, detector in enumerate(self.ensemble.detectors.scoring.values()):
            found, rows = detector.find_regions(flagged, alarms[column]), np.flatnonzero(leaders == column).tolist()
            for row, region in enumerate(found or ()):
                if region and (leaders[row] == column or (regions[row] is None and region.heat.max() > 1)):
                    regions[row] = region
            if rows:
                led = flagged if len(rows) == len(flagged) else flagged[rows]
                reasons[rows] = (
                    detector.reasons_from(led, [found[row] for row in rows]) if found else detector.reasons(led)
                )
        return reasons, regions

    def find_alarms(self, rate: float) -> list[float]:
        """Return the score above which each detector alone has an image flagged, or beyond all the normal ones."""
        threshold = self.calibration.threshold(max(rate, 1 / self.calibration.steps))
        return self.fusion.find_alarms(threshold).tolist() if self.fusion else [threshold]

    def compute_heat(self, signals: Signals, rate: float) -> Tensor | None:
        """Return the heat maps of the first detector that makes any."""
        pairs = zip(self.ensemble.detectors.scoring.values(), self.find_alarms(rate), strict=True)
        return next((heat for detector, at in pairs if (heat := detector.compute_heat(signals, at)) is not None), None)

    def map_heat(self, batch: Batch, plan: ExtractionPlan, rate: float) -> Iterator[np.ndarray | None]:
        """Yield the heat of each pixel of each image of a batch, or None for one that has an error."""
        found: Iterable[np.ndarray] = ()
        if len(batch.signals):
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                heat = self.compute_heat(self.ensemble.add_logits(batch.signals), rate)
            if heat is None:
                raise UnsuitedError(f"{join_first(self.ensemble.detectors.scoring)} can't make heat maps")
            found = map(_limit_heat, heat.numpy(), self.recognise(batch.signals)[0], strict=True)
        heats, preprocess = iter(found), plan.network.preprocess if plan.network else None
        for record in batch.records:
            if record.error or record.size is None:
                yield None
            else:
                yield place_heat(Region(next(heats), preprocess), tuple(record.size.tolist()), plan.rules.roi)

    def compute_rises(self, signals: Signals) -> Tensor | None:
        """Return what each kind of known example adds to each image's score (images, kinds), if there are any."""
        if not self.threshold.kinds:
            return None
        with torch.autocast("cpu", enabled=False):
            views = Views.of(self.ensemble, signals)
            return torch.stack([kind.compute_rise(views) for kind in self.threshold.kinds], 1)

    def rank_scores(self, columns: Tensor, rises: Tensor | None) -> tuple[Tensor, Tensor]:
        """Turn the detectors' scores (images, detectors) and any rises into each image's score and p-value."""
        scores = combine_scores(columns, self.fusion)
        if rises is not None:
            scores = scores + rises.amax(1)
        return scores, self.calibration.p_values(scores)

    def recognise(self, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        """Tell which images are in the normal set, and which are known unusual examples. None is both."""
        known = confirmed = np.zeros(len(signals), bool)
        if signals.digests is not None:
            digests = signals.digests.numpy()
            known = np.any([find_among(digests, normal) for normal in (self.fitted, self.held_out, self.added)], 0)
            if self.threshold.examples:
                confirmed = np.isin(digests, self.threshold.examples.digests.numpy())
        return known & ~confirmed, confirmed

    def explain(self, signals: Signals, picture: bytes | None, rate: float, plan: ExtractionPlan) -> Explanation:
        """Explain one image, whose signals were read by the whole `plan`."""
        signals, detectors = self.ensemble.add_logits(signals), self.ensemble.detectors
        verdict, names = self.judge(signals, max(rate, 1 / self.calibration.steps)), list(detectors.scoring)
        flagged = bool(verdict.p_values[0] <= rate) if self.calibration.reaches(rate) else None
        leader = names[verdict.leaders[0]] if verdict.reasons[0] and verdict.leaders[0] >= 0 else None
        preprocess = plan.network.preprocess if plan.network else None
        neighbours, findings = self.gallery.find_nearest(signals.features), []
        alarms = dict(zip(names, self.find_alarms(rate), strict=True))
        for name, detector in detectors.members.items():
            regions = detector.find_regions(signals, alarms[name]) if name in alarms else None
            evidence = detector.explain(signals) if regions is None else regions[0]
            if isinstance(evidence, Region):
                evidence = _complete_region(evidence, neighbours, flagged=verdict.reasons[0] is not None)
            if evidence is not None:
                findings.append(Finding(name, evidence, name == leader))
        return Explanation(
            path=signals.paths[0] if signals.paths else "",
            score=float(verdict.scores[0]),
            p_value=float(verdict.p_values[0]),
            is_ood=flagged,
            predicted_class=verdict.classes[0],
            reason=add_known_note(verdict.reasons[0], bool(verdict.known[0])),
            scores=dict(zip(names, verdict.columns[0].tolist(), strict=True)),
            picture=picture,
            neighbours=neighbours,
            findings=tuple(sorted(findings, key=lambda finding: not finding.raised_alarm)),
            crop=preprocess if preprocess and preprocess.resize and not plan.rules.only_preprocessed else None,
            beyond=None if verdict.known[0] else self.calibration.describe_beyond(float(verdict.scores[0])),
        )

    def explain_records(self, records: list[Record], plan: ExtractionPlan, rate: float) -> list[Explanation | None]:
        """Explain each record, computing only what it lacks of the plan. One that gets an error has no explanation."""
        plan = replace(plan, thumbnails=True, pictures=True)
        for record in records:
            plan.read(record)
        plan.complete(records)
        explanations = []
        with progress.task("Explaining", len(records)) as advance:
            for record in records:
                signals = plan.stack([record]).signals
                explanations.append(None if record.error else self.explain(signals, record.picture, rate, plan))
                advance(1)
        return explanations

    def describe(self, facts: dict[str, str]) -> Description:
        """Gather typical normal images, and each detector's account of what it has learned."""
        findings = [
            Finding(name, evidence)
            for name, detector in self.ensemble.detectors.members.items()
            if (evidence := detector.describe()) is not None
        ]
        return Description(facts, self.gallery.list_typical(), tuple(findings))


def _limit_heat(heat: np.ndarray, passes: bool) -> np.ndarray:
    """Scale heat down to at most 1 if the image `passes`, as one of the normal set does whatever its score."""
    return heat / max(1.0, float(heat.max())) if passes else heat


def _complete_region(region: Region, neighbours: tuple[Example, ...], *, flagged: bool) -> Region:
    """Add the verdict and the nearest normal image."""
    heat = _limit_heat(region.heat, not flagged)
    return replace(region, heat=heat, flagged=flagged, normal=neighbours[0].thumbnail if neighbours else None)


def combine_scores(columns: Tensor | np.ndarray, fusion: Fusion | None) -> Tensor:
    """Make one score for each image from the detectors' own (images, detectors)."""
    return fusion.combine(columns) if fusion else torch.as_tensor(columns)[:, 0]


def find_among(digests: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Tell which of `digests` are in the sorted array `ordered`."""
    return np.searchsorted(ordered, digests, "left") < np.searchsorted(ordered, digests, "right")

"""What a batch of verdicts amounts to, as data and in words."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from whyood.errors import UsageError
from whyood.results import drift
from whyood.results.accuracy import Accuracy
from whyood.results.calibration import count_needed
from whyood.results.run_info import RunInfo

_RATES_SHOWN = 12
_SUGGESTIVE = 0.05


@dataclass(frozen=True)
class Rate:
    """How many of the images with one label, group or predicted class are flagged."""

    name: str
    images: int
    flagged: int

    @property
    def rate(self) -> float:
        """The flagged share."""
        return self.flagged / self.images


@dataclass(frozen=True)
class Summary:
    """The counts of a batch of verdicts, beside what chance would give. Printing it gives them in words.

    Attributes:
        source: The name of what was scored.
        images: All the inputs.
        scored: Those with a score.
        flagged: Those that are unusual.
        failed: Those that couldn't be read.
        skipped: Files in a folder that are not images.
        known: Images that are also in the normal set.
        false_alarm: The rate that was asked for. It and the figures that follow from it are None where it is not
            known.
        false_discovery: The false discovery rate, where that was asked for instead.
        smallest_p_value: The lowest p-value that an image can get.
        within_one_set: Whether the images were ranked among themselves, by `Monitor.check`.
        expected: The mean number of false alarms if every image were normal.
        most_by_chance: The number of false alarms that chance exceeds in one run of 40.
        drift_p_value: That of the test whether the batch as a whole is unusual; None where there is no such test.
        rates: The alarms by label, group or predicted class, the highest rate first.
        has_verdicts: False where there were too few normal images for the rate, so that the images are only ranked.
        calibration_images: The normal images that the scores were ranked among.
        beyond_all: The images that score higher than all of those.
        accuracy: That of the classifier, on all the images and on those kept, where labels name its classes.
    """

    source: str
    images: int
    scored: int
    flagged: int
    failed: int
    skipped: int
    known: int
    false_alarm: float | None
    false_discovery: float | None
    smallest_p_value: float | None
    within_one_set: bool
    expected: float | None
    most_by_chance: int | None
    drift_p_value: float | None
    rates: dict[str, list[Rate]]
    has_verdicts: bool = True
    calibration_images: int | None = None
    beyond_all: int | None = None
    accuracy: Accuracy | None = None

    @property
    def drifted(self) -> bool:
        """Whether the batch as a whole is more unusual than the normal images."""
        return self.drift_p_value is not None and self.drift_p_value <= drift.LEVEL

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON values."""
        return asdict(self) | {"drifted": self.drifted}

    @property
    def headline(self) -> str:
        """How many images are flagged, in words."""
        if not self.has_verdicts:
            return f"{format_count(self.scored, 'image')} ranked, without verdicts"
        share = f" ({self.flagged / self.scored:.1%})" if self.scored else ""
        return f"{self.flagged:,} of {format_count(self.scored, 'image')} flagged{share}"

    @property
    def by_chance(self) -> str:
        """How many alarms chance would give, in words."""
        if self.false_alarm is None or self.expected is None:
            return "The threshold that they were judged by is not known."
        asked = format_percent(self.false_alarm)
        if not self.has_verdicts:
            needed = count_needed(self.false_alarm) + self.within_one_set
            return f"A false-alarm rate of {asked} needs at least {needed:,} independent normal images."
        if self.within_one_set:
            return f"These are the oddest {asked} of the set: even a clean set has about {self.expected:,.0f}."
        if self.false_discovery:
            return f"On average, at most {format_percent(self.false_discovery)} of those flagged are false alarms."
        expected = f"{self.expected:,.0f}" if self.expected >= 3 else f"{self.expected:.2g}"
        return f"About {expected} expected by chance (up to {self.most_by_chance:,}) at a false-alarm rate of {asked}."

    @property
    def notes(self) -> list[str]:
        """What else a reader should know, in sentences."""
        notes = []
        if self.beyond_all:
            notes.append(f"Beyond all {self.calibration_images:,} normal images: {self.beyond_all:,} of them.")
        if self.accuracy:
            notes.append(str(self.accuracy))
        if self.drift_p_value is not None:
            p = f"p = {self.drift_p_value:.2g}" if self.drift_p_value >= 1e-6 else "p < 0.000001"
            drifted = "may have drifted" if self.drift_p_value <= _SUGGESTIVE else "shows no sign of drift"
            drifted = "has drifted from the normal images" if self.drifted else drifted
            notes.append(f"The batch as a whole {drifted} ({p}).")
        elif self.expected is not None and not self.within_one_set and self.scored >= drift.LEAST_GROUPS:
            notes.append(
                f"Drift is not tested: the new images form fewer than {drift.LEAST_GROUPS} independent groups."
            )
        unreachable = (self.smallest_p_value or 0) * self.scored / (self.false_discovery or math.inf)
        if not self.flagged and unreachable > 1:
            least = int(unreachable) + 1
            notes.append(f"With this calibration set, fewer than {least:,} unusual images can't reach that rate.")
        if self.known:
            notes.append(f"Also in the normal set, and so never flagged: {format_count(self.known, 'image')}.")
        if self.failed:
            notes.append(f"No verdict for {format_count(self.failed, 'input')} that could not be read or scored.")
        if self.skipped:
            notes.append(f"Skipped, as masks or not images: {format_count(self.skipped, 'file')}.")
        return notes

    def __str__(self) -> str:
        lines = [f"{self.headline}. {self.by_chance}", *self.notes]
        for by, rates in self.rates.items():
            shown = rates[:_RATES_SHOWN]
            width = max(len(rate.name) for rate in shown)
            more = f", the highest {len(shown)} of {len(rates):,}" if len(rates) > len(shown) else ""
            lines.append(f"Flagged by {by.replace('_', ' ')}{more}:")
            lines += [f"  {r.name:<{width}}  {r.rate:>6.1%}  {r.flagged:,} of {r.images:,}" for r in shown]
        return "\n".join(lines)


def summarise(run: RunInfo, table: pa.Table, details: pa.Table) -> Summary:
    """Summarise a score table, given its rows of `DETAILS`."""
    scored = len(table) - table["score"].null_count
    known = int(details["known"].to_numpy().sum())
    rates = {by: found for by in ("label", "group") if len(found := count_rates(table, details, by)) > 1}
    if not rates and len(found := count_rates(table, details, "predicted_class")) > 1:
        rates["predicted_class"] = found
    summary = Summary(
        source=run.source,
        images=len(table),
        scored=scored,
        flagged=int(table["is_ood"].fill_null(False).to_numpy().sum()),
        failed=len(table) - scored,
        skipped=run.skipped,
        known=known,
        false_alarm=run.false_alarm,
        false_discovery=run.false_discovery,
        smallest_p_value=None,
        within_one_set=False,
        expected=None,
        most_by_chance=None,
        drift_p_value=None,
        rates=rates,
        has_verdicts=not scored or table["is_ood"].null_count < len(table),
        accuracy=_measure_accuracy(table, details),
    )
    calibration, rate = run.calibration, run.false_alarm
    if calibration is None or rate is None:
        return summary
    achieved = calibration.compute_achieved_rate(rate)
    independent = np.zeros(0) if calibration.ranks_within_set else _list_independent_scores(table, details)
    is_new = ~details["known"].to_numpy() & (not calibration.ranks_within_set)
    return replace(
        summary,
        calibration_images=calibration.images or len(calibration),
        beyond_all=int((table["score"].to_numpy()[is_new] > calibration.limit).sum()),
        smallest_p_value=1 / calibration.steps,
        within_one_set=calibration.ranks_within_set,
        expected=achieved * (scored - known),
        most_by_chance=drift.count_most_by_chance(scored - known, calibration.steps - 1, achieved),
        drift_p_value=drift.compute_drift_p_value(calibration.scores, independent, rate),
    )


def count_rates(table: pa.Table, details: pa.Table, by: str) -> list[Rate]:
    """Count the images and alarms by "label", "group" or "predicted_class", the highest rate first."""
    if by not in ("label", "group", "predicted_class"):
        raise UsageError(f"rates are by label, group or predicted_class, not {by!r}")
    names = (table if by == "predicted_class" else details)[by]
    named = pa.table({"name": names, "is_ood": table["is_ood"]}).drop_null()
    rows = named.group_by("name").aggregate([("is_ood", "count"), ("is_ood", "sum")]).to_pylist()
    rates = [Rate(row["name"], row["is_ood_count"], row["is_ood_sum"]) for row in rows]
    return sorted(rates, key=lambda rate: (-rate.rate, -rate.images, rate.name))


def _measure_accuracy(table: pa.Table, details: pa.Table) -> Accuracy | None:
    rows = details.select(["correct", "confidence"]).append_column("is_ood", table["is_ood"]).drop_null()
    return Accuracy.of(rows["correct"].to_numpy(), ~rows["is_ood"].to_numpy(), rows["confidence"].to_numpy())


def _list_independent_scores(table: pa.Table, details: pa.Table) -> np.ndarray:
    """List the score of one sampled image from each group or burst. Joined results may have sampled one twice."""
    sampled = details.append_column("score", table["score"]).filter(details["sampled"])
    scores = {}
    for number, row in enumerate(sampled.select(["group", "burst", "score"]).to_pylist()):
        scores[row["group"] or row["burst"] or ("alone", number)] = row["score"]
    return np.array(list(scores.values()))


def format_count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "3 images"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_percent(rate: float) -> str:
    """Write a rate as a percentage."""
    return f"{100 * rate:.3g}%"

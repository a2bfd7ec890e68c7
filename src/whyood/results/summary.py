"""What a batch of verdicts amounts to, as data and in words."""

from dataclasses import asdict, dataclass
from typing import Any

from whyood.results import drift

_RATES_SHOWN = 12
_SUGGESTIVE = 0.05


@dataclass(frozen=True)
class Rate:
    name: str
    images: int
    flagged: int

    @property
    def rate(self) -> float:
        return self.flagged / self.images


@dataclass(frozen=True)
class Summary:
    """`expected` false alarms if every image were normal, and the `most_by_chance` in 39 runs of 40."""

    source: str
    images: int
    scored: int
    flagged: int
    failed: int
    skipped: int
    """Files in a folder that are not images."""
    known: int
    """Images that are also in the normal set."""
    false_alarm: float
    false_discovery: float | None
    smallest_p_value: float
    within_one_set: bool
    expected: float
    most_by_chance: int
    drift_p_value: float | None
    rates: dict[str, list[Rate]]
    """By label, group or predicted class, the highest first."""

    @property
    def drifted(self) -> bool:
        return self.drift_p_value is not None and self.drift_p_value <= drift.LEVEL

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"drifted": self.drifted}

    @property
    def headline(self) -> str:
        share = f" ({self.flagged / self.scored:.1%})" if self.scored else ""
        return f"{self.flagged:,} of {counted(self.scored, 'image')} flagged{share}"

    @property
    def by_chance(self) -> str:
        asked = percent(self.false_alarm)
        if self.within_one_set:
            return f"These are the oddest {asked} of the set: even a clean set has about {self.expected:,.0f}."
        if self.false_discovery:
            return f"On average, at most {percent(self.false_discovery)} of those flagged are false alarms."
        expected = f"{self.expected:,.0f}" if self.expected >= 3 else f"{self.expected:.2g}"
        return f"About {expected} expected by chance (up to {self.most_by_chance:,}) at a false-alarm rate of {asked}."

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.drift_p_value is not None:
            p = f"p = {self.drift_p_value:.2g}" if self.drift_p_value >= 1e-6 else "p < 0.000001"
            drifted = "may have drifted" if self.drift_p_value <= _SUGGESTIVE else "shows no sign of drift"
            drifted = "has drifted from the normal images" if self.drifted else drifted
            notes.append(f"The batch as a whole {drifted} ({p}).")
        if self.false_discovery and not self.flagged and self.smallest_p_value * self.scored > self.false_discovery:
            least = int(self.smallest_p_value * self.scored / self.false_discovery) + 1
            notes.append(f"With this calibration set, fewer than {least:,} unusual images can't reach that rate.")
        if self.known:
            notes.append(f"Also in the normal set: {counted(self.known, 'image')}.")
        if self.failed:
            notes.append(f"No verdict for {counted(self.failed, 'input')} that could not be read or scored.")
        if self.skipped:
            notes.append(f"Skipped, as not images: {counted(self.skipped, 'file')}.")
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(rate: float) -> str:
    return f"{100 * rate:.3g}%"

"""From signals to verdicts and explanations: a fitted panel, with its fusion and calibration."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.logits import predicted
from whyood.ensemble.ensemble import Panel
from whyood.monitor.gallery import Gallery
from whyood.results.calibration import Calibration
from whyood.results.explanation import Explanation, Finding
from whyood.signals.duplicates import one_a_group
from whyood.signals.signals import Signals
from whyood.signals.store import Store


@dataclass(frozen=True)
class Verdicts:
    """For N images. `columns` (N, detectors) are the detectors' own scores, and `leaders` index them."""

    scores: np.ndarray
    p_values: np.ndarray
    columns: np.ndarray
    leaders: np.ndarray
    classes: list[str | None]
    reasons: list[str | None]
    known: np.ndarray
    """Which images are also in the normal set."""


@dataclass(frozen=True, eq=False)
class Judge:
    panel: Panel
    fusion: Fusion | None
    """None for a single detector, whose score stands as it is."""
    calibration: Calibration
    gallery: Gallery
    fitted: np.ndarray
    """Sorted digests of the images that anything was fitted on."""
    held_out: np.ndarray
    """Sorted digests of the calibration images."""

    def calibrated_on(self, store: Store) -> "Judge":
        columns = score_columns(self.panel, store.subset(one_a_group(store).tolist()))
        calibration = Calibration.of(combined(columns, self.fusion))
        return replace(self, calibration=calibration, held_out=np.unique(store.gather("digests").numpy()))

    def verdicts(self, signals: Signals, rate: float, columns: np.ndarray | None = None) -> Verdicts:
        """Reasons are given for p-values up to `rate`. `columns` are the detectors' scores, if already known."""
        signals = self.panel.complete(signals)
        columns = score_columns(self.panel, signals) if columns is None else columns
        scores = combined(columns, self.fusion)
        p_values = np.where(np.isfinite(scores), self.calibration.p_values(scores), np.nan)
        leaders = self.fusion.leaders(columns) if self.fusion else np.zeros(len(scores), int)
        reasons: list[str | None] = [None] * len(scores)
        for column, detector in enumerate(self.panel.detectors.values()):
            if rows := np.flatnonzero((p_values <= rate) & (leaders == column)).tolist():
                for row, reason in zip(rows, detector.reasons(signals[rows]), strict=True):
                    reasons[row] = reason
        classes: list[str | None] = [None] * len(scores)
        if signals.logits is not None:
            classes = [self.panel.classes[number] for number in predicted(signals.logits).tolist()]
        known = np.zeros(len(scores), bool)
        if signals.digests is not None:
            known = among(signals.digests.numpy(), self.fitted) | among(signals.digests.numpy(), self.held_out)
        return Verdicts(scores, p_values, columns, leaders, classes, reasons, known)

    def explain(self, signals: Signals, picture: bytes | None, rate: float) -> Explanation:
        """For one image, whose signals were read as for fitting."""
        signals = self.panel.complete(signals)
        verdict = self.verdicts(signals, rate)
        flagged, names = bool(verdict.p_values[0] <= rate), list(self.panel.detectors)
        leader = names[verdict.leaders[0]] if flagged else None
        findings = [
            Finding(name, evidence, name == leader)
            for name, detector in (self.panel.detectors | self.panel.context).items()
            if (evidence := detector.explain(signals)) is not None
        ]
        return Explanation(
            path=signals.paths[0] if signals.paths else "",
            score=float(verdict.scores[0]),
            p_value=float(verdict.p_values[0]),
            is_ood=flagged,
            predicted_class=verdict.classes[0],
            reason=with_note(verdict.reasons[0], bool(verdict.known[0])),
            scores=dict(zip(names, verdict.columns[0].tolist(), strict=True)),
            picture=picture,
            neighbours=self.gallery.nearest(signals.features),
            findings=tuple(sorted(findings, key=lambda finding: not finding.raised_alarm)),
        )

    def state(self) -> dict[str, Any]:
        return {
            "panel": self.panel.state(),
            "fusion": self.fusion and self.fusion.state(),
            "calibration": self.calibration.scores,
            "gallery": self.gallery.state(),
            "fitted": self.fitted,
            "held_out": self.held_out,
        }

    @classmethod
    def restore(cls, state: dict[str, Any], panel: Panel) -> "Judge":
        fusion = state["fusion"] and Fusion(**state["fusion"])
        calibration, gallery = Calibration.restore(state["calibration"]), Gallery(**state["gallery"])
        if not all(isinstance(name, str) for name in panel.classes):
            raise ValueError("its classes are not names")
        return cls(panel, fusion, calibration, gallery, state["fitted"], state["held_out"])


def score_columns(panel: Panel, data: Store | Signals) -> np.ndarray:
    return np.column_stack(list(panel.score(data).values()))


def combined(columns: np.ndarray, fusion: Fusion | None) -> np.ndarray:
    return fusion.combine(columns) if fusion else columns[:, 0]


def among(digests: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, digests, "left") < np.searchsorted(ordered, digests, "right")


def with_note(reason: str | None, known: bool) -> str | None:
    if not known:
        return reason
    return f"{reason} (also in the normal set)" if reason else "also in the normal set"

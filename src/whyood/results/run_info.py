"""How a batch of images was judged."""

from dataclasses import dataclass, field

import numpy as np

from whyood.results.calibration import Calibration


@dataclass(frozen=True)
class RunInfo:
    """The source of a batch, and the threshold that it was judged by.

    The calibration and the rates are None for results that were read from a table, or joined from several monitors.
    """

    source: str
    calibration: Calibration | None = None
    false_alarm: float | None = None
    false_discovery: float | None = None
    facts: dict[str, str] = field(default_factory=dict)
    """What the monitor was fitted on and with."""
    skipped: int = 0
    """The files in a folder that are not images."""

    @property
    def gives_verdicts(self) -> bool:
        """Whether there were enough normal images for the rate. Otherwise the images are only ranked."""
        if self.calibration is None or self.false_alarm is None or self.false_discovery:
            return True
        return self.calibration.reaches(self.false_alarm)

    def has_same_threshold(self, other: RunInfo) -> bool:
        """Tell whether both batches were judged by one calibration, at the same rates."""
        if self.calibration is None or other.calibration is None:
            return False
        same_rates = (self.false_alarm, self.false_discovery) == (other.false_alarm, other.false_discovery)
        return same_rates and np.array_equal(self.calibration.scores, other.calibration.scores)

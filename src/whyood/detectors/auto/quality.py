"""The default's evidence about exposure and sharpness, measured on the pixels against the normal set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

FAULTS = ("darker", "more blown out", "more blurred", "noisier")
_WHITE = 0.97
_FAINT = 0.25 / 255


def measure_quality(pixels: Tensor) -> Tensor:
    """Measure each of `FAULTS` in pixels that have 1 as white, giving (N, 4).

    Sharpness is the log ratio of differences 1 pixel apart to those 4 apart, which contrast doesn't change.
    """
    grey = pixels.mean(1)
    fine, coarse = (_measure_contrast(grey, min(step, min(grey.shape[1:]) - 1)) for step in (1, 4))
    sharpness = ((fine + _FAINT) / (coarse + 4 * _FAINT)).log()
    level = grey.square().mean((1, 2)).sqrt()
    return torch.stack([-(level + 0.01).log(), (grey > _WHITE).float().mean((1, 2)), -sharpness, sharpness], 1)


def _measure_contrast(grey: Tensor, step: int) -> Tensor:
    down, across = (
        grey[:, step:] - grey[:, : grey.shape[1] - step],
        grey[..., step:] - grey[..., : grey.shape[2] - step],
    )
    return (down.square_().mean((1, 2)) + across.square_().mean((1, 2))).sqrt()


QUALITY = Tap("quality 1", measure_quality, ("pixels",), cached=True)


@dataclass
class Quality(Detector):
    """Scores exposure and sharpness, as log Σ exp z of the four measures.

    Their tails are long, so a high quantile sets each one's scale.
    """

    needs = Need.NOTHING
    constants: ClassVar[AutoSettings] = DESIGNED

    @property
    def taps(self) -> Sequence[Tap]:
        """The four measures."""
        return (QUALITY,)

    def _fit(self, data: Store) -> None:
        sample = sample_rows(data, self.constants.most_quality_rows, self.context.seed)
        measures = _read_measures(sample.take(slice(None))).numpy()
        self.centre_, high, self.limit_ = np.quantile(
            measures, [0.5, self.constants.quality_quantile, self.constants.plain_fault_quantile], axis=0
        )
        self.spread_ = np.maximum(
            (high - self.centre_) / self.constants.quality_quantile_z, self.constants.least_quality_spread
        )

    def standardise(self, signals: Signals) -> Tensor:
        """Return z (N, 4): how many spreads each measure lies above that of a typical normal image."""
        return Fusion(self.centre_, self.spread_).standardise(_read_measures(signals))

    def _score(self, signals: Signals) -> Tensor:
        return self.standardise(signals).logsumexp(1)

    def score_left_out(self, data: Store) -> Tensor:
        """Score normal images as any others, since one hardly moves the quantiles."""
        return torch.from_numpy(self.score(data))

    def add_normal(self, signals: Signals) -> bool:
        """Widen each measure's spread until none of the images is a plain fault."""
        highest = _read_measures(signals).amax(0).numpy()
        self.spread_ = np.maximum(self.spread_, (highest - self.centre_) / self.constants.plain_fault_z)
        return True

    def reasons(self, signals: Signals) -> list[str]:
        """Name each image's worst fault."""
        return [f"{FAULTS[fault]} than the normal images" for fault in self.standardise(signals).argmax(1)]

    def find_plain_faults(self, signals: Signals) -> np.ndarray:
        """Tell which images' worst fault is far beyond the normal images'."""
        found = self.standardise(signals).numpy()
        plain = (found > self.constants.plain_fault_z) & (_read_measures(signals).numpy() > self.limit_)
        return plain[np.arange(len(found)), found.argmax(1)]


def _read_measures(signals: Signals) -> Tensor:
    return signals.taps[QUALITY.key][0].double()

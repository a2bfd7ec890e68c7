"""The default's evidence about exposure and sharpness, measured on the pixels against the normal set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.numerics.neighbours import sample
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

FAULTS = ("darker", "more blown out", "more blurred", "noisier")
# The least spread of each measure, so that a fixed camera's flicker isn't a fault.
_LEAST_SPREAD = (0.1, 0.12, 0.08, 0.08)
_HIGH, _HIGH_Z = 0.93, 1.476  # a quantile below any 5% of faulty images, and where a Gaussian has it
_MOST_IMAGES = 20_000
_WHITE = 0.97
_FAINT = 0.25 / 255


def measure(pixels: Tensor) -> Tensor:
    """(N, 4), each rising with one of `FAULTS`, for pixels with 1 as white.

    Sharpness is the log ratio of differences 1 pixel apart to those 4 apart, which contrast doesn't change.
    """
    grey = pixels.mean(1)
    fine, coarse = (_contrast(grey, min(step, min(grey.shape[1:]) - 1)) for step in (1, 4))
    sharpness = ((fine + _FAINT) / (coarse + 4 * _FAINT)).log()
    level = grey.square().mean((1, 2)).sqrt()
    return torch.stack([-(level + 0.01).log(), (grey > _WHITE).float().mean((1, 2)), -sharpness, sharpness], 1)


def _contrast(grey: Tensor, step: int) -> Tensor:
    down, across = (
        grey[:, step:] - grey[:, : grey.shape[1] - step],
        grey[..., step:] - grey[..., : grey.shape[2] - step],
    )
    return (down.square_().mean((1, 2)) + across.square_().mean((1, 2))).sqrt()


QUALITY = Tap("quality 1", measure, ("pixels",), cached=True)


@dataclass
class Quality(Detector):
    """log Σ exp z over the four measures. Their tails are long, so a high quantile sets each one's scale."""

    needs = Need.NOTHING

    @property
    def taps(self) -> Sequence[Tap]:
        return (QUALITY,)

    def _fit(self, data: Store) -> None:
        measures = _measures(sample(data, _MOST_IMAGES, self.context.seed).take(slice(None)))
        self.centre_, high, self.limit_ = np.quantile(measures, [0.5, _HIGH, 0.99], axis=0)
        self.spread_ = np.maximum((high - self.centre_) / _HIGH_Z, _LEAST_SPREAD)

    def standardised(self, signals: Signals) -> np.ndarray:
        return (_measures(signals) - self.centre_) / self.spread_

    def _score(self, signals: Signals) -> Tensor:
        return torch.from_numpy(np.logaddexp.reduce(self.standardised(signals), axis=1))

    def reasons(self, signals: Signals) -> list[str]:
        return [f"{FAULTS[fault]} than the normal images" for fault in self.standardised(signals).argmax(1)]

    def plain(self, signals: Signals) -> np.ndarray:
        """Which images' worst fault is 3 spreads out, and beyond 99% of the normal images."""
        found = self.standardised(signals)
        return ((found > 3) & (_measures(signals) > self.limit_))[np.arange(len(found)), found.argmax(1)]


def _measures(signals: Signals) -> np.ndarray:
    return signals.taps[QUALITY.key][0].double().numpy()

"""The AdaSCALE detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.baselines._gradients import compute_input_gradient
from whyood.detectors.baselines._shaping import compute_gain, compute_scaled_energy, count_kept
from whyood.detectors.numerics.neighbours import sample_rows
from whyood.detectors.numerics.ordering import sort_rows
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store

_NUDGED_SHARE = 0.05
_SHIFT_WEIGHT = 10


@dataclass
class AdaSCALE(Detector):
    """SCALE, with less scaling for images whose strongest features move when minor pixels are nudged.

    The 5% of input values with the smallest gradient of the top logit move by ε along it, turning features h
    (N, D) into h′. Q = Σ max(h′_j, 0) over the largest 1% of h, plus 10·Σ |h_j − h′_j| over the largest 5%. With F
    the distribution of Q on up to `samples` normal images, `SCALE` is applied at the percentile
    low + (1 − F(Q))·(high − low), with s₁ and s₂ from max(h, 0). Each image costs two forward passes and a
    backward one. Regmi, "AdaSCALE: Adaptive Scaling for OOD Detection", 2025; the A variant.

    Args:
        low: The percentile for the images whose features move most.
        high: The percentile for those whose features move least.
        epsilon: ε, the size of the step in the normalised input.
        samples: The most normal images to measure F on.
    """

    low: float = 75.0
    high: float = 85.0
    epsilon: float = 0.5
    samples: int = 100

    needs = Need.PIXELS | Need.HEAD
    compares_classes = True
    evidence = "little evidence for any known class, or evidence that shifts when minor pixels change"

    def _check_settings(self) -> None:
        self._require(1 <= self.low <= self.high < 100, "low and high must be in order, from 1 to below 100")
        self._require(self.epsilon >= 0, "epsilon must be 0 or more")
        self._require(self.samples >= 1, "samples must be 1 or more")

    def _fit(self, data: Store) -> None:
        batches = sample_rows(data, self.samples, self.context.seed).batches()
        self.shifts_ = torch.cat([self._measure(batch)[1] for batch in batches]).sort().values

    def _score(self, signals: Signals) -> Tensor:
        features, shifts = self._measure(signals)
        below = torch.searchsorted(self.shifts_, shifts, right=True).double() / len(self.shifts_)
        percentiles = (self.low + (1 - below) * (self.high - self.low)).tolist()
        counts = torch.tensor([count_kept(features.shape[1], percentile) for percentile in percentiles])
        sums = sort_rows(features.relu()).flip(1).cumsum(1)
        return compute_scaled_energy(
            self.head, features, compute_gain(sums[:, -1], sums.gather(1, counts[:, None] - 1)[:, 0])
        )

    def _measure(self, signals: Signals) -> tuple[Tensor, Tensor]:
        """Return the features h and their shift Q. Both passes are in float32, since their difference counts."""
        pairs = self.network.map_batches(self._run_both, signals.require("pixels"))
        features, nudged = (torch.cat(part).cpu() for part in zip(*pairs, strict=True))
        strongest, indices = features.topk(count_kept(features.shape[1], 95))
        nudged = nudged.gather(1, indices)
        peak = nudged[:, : count_kept(features.shape[1], 99)].relu().sum(1)
        return features, peak + _SHIFT_WEIGHT * (strongest - nudged).abs().sum(1)

    def _run_both(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.network.normalise(pixels)
        features, gradient = compute_input_gradient(self.network, inputs, lambda found: self.head(found).amax(1))
        sizes = gradient.abs()
        limit = sizes.flatten(1).kthvalue(max(1, int(_NUDGED_SHARE * sizes[0].numel()))).values
        minor = sizes <= limit.view(-1, 1, 1, 1)
        return features, self.network.features(inputs + self.epsilon * gradient.sign() * minor)

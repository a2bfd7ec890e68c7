"""The Gram detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.baselines._ranges import fit_class_ranges, index_predicted_class, pair_with_ranges
from whyood.detectors.statistics import Means
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

_HIGHEST_POWER = 10
_CACHE_VALUES = 1 << 19


@dataclass
class Gram(Detector):
    """How far the inner layers' channel correlations stray from the predicted class's range.

    For a layer's map F (channels, positions) and each power r up to `powers`, g is the signed r-th root of the
    row sums of Fʳ(Fʳ)ᵀ. With g's bounds in class ŷ, the top class among those fitted,
    δ_l = Σ max(0, lo − g)/(|lo| + 1e-6) + max(0, g − hi)/(|hi| + 1e-6), and score = Σ_l δ_l/E_l. E_l is the
    mean δ_l of a `holdout` share of the normal images, which the bounds don't see, or 1 where that is 0.
    Sastry and Oore, "Detecting Out-of-Distribution Examples with Gram Matrices", 2020.

    Args:
        powers: The highest power r, at most 10.
        layers: The inner layers to read, as names or as positions among the model's stages. By default, every stage.
        holdout: The share of the normal images that E_l is measured on.
    """

    powers: int = 5
    layers: tuple[int | str, ...] | None = None
    holdout: float = 0.1

    needs = Need.LABELS
    wants = Need.LOGITS
    evidence = "its textures and patterns fall outside the range seen in its predicted class"

    @property
    def taps(self) -> list[Tap]:
        """The inner layers' channel correlations."""
        return [Tap(f"gram {self.powers} {self.layers}", self._reduce, self.layers, cached=True)]

    def _check_settings(self) -> None:
        self._require(1 <= self.powers <= _HIGHEST_POWER, f"powers must be from 1 to {_HIGHEST_POWER}")
        self._require(0 <= self.holdout <= 0.5, "holdout must be from 0 to 0.5")

    def _reduce(self, maps: Tensor) -> Tensor:
        """Compute the correlations; on a CPU, for few enough images at once to stay in its cache."""
        step = max(1, _CACHE_VALUES // maps.shape[1:].numel()) if maps.is_cpu else len(maps)
        return torch.cat([self._compute_correlations(chunk) for chunk in maps.split(step)])

    def _compute_correlations(self, maps: Tensor) -> Tensor:
        """Compute g (N, powers × channels) without a Gram matrix, whose row sums are Fʳ times Fʳ's channel sum.

        Each channel is divided by its peak first, so that high powers neither overflow nor vanish.
        """
        values = maps.flatten(2)
        peaks = values.amax(2).maximum(-values.amin(2)).clamp_min(1e-18)
        peak = peaks.amax(1, keepdim=True)
        values, shares = values / peaks[:, :, None], peaks / peak
        powered, roots = values.clone(), []
        for power in range(1, self.powers + 1):
            if power > 1:
                powered.mul_(values)
            sums = (shares[:, None] ** power @ powered @ powered.mT)[:, 0]
            roots.append(sums.abs().pow_(1 / power).mul_(sums.sign()).mul_(peaks).mul_(peak))
        return torch.cat(roots, 1)

    def _fit(self, data: Store) -> None:
        rest, held = data.split(self.holdout, self.context.seed) if self.holdout else (data, data.subset([]))
        self.classes_, self.bounds_ = fit_class_ranges(rest, self._get_layers)
        deviations = Means()
        for batch in held.batches():
            labels = batch.require("labels")
            known = torch.isin(labels, self.classes_).nonzero()[:, 0]
            deviations.update(self._compute_deviations(batch[known], torch.searchsorted(self.classes_, labels[known])))
        typical = deviations.compute()
        expected = typical.overall if len(typical.counts) else torch.zeros(len(self.bounds_), dtype=torch.float64)
        self.expected_ = torch.where(expected > 0, expected, 1)

    def _score(self, signals: Signals) -> Tensor:
        indices = index_predicted_class(signals, self.classes_)
        return (self._compute_deviations(signals, indices) / self.expected_).sum(1)

    def _get_layers(self, signals: Signals) -> list[Tensor]:
        return list(signals.taps[self.taps[0].key])

    def _compute_deviations(self, signals: Signals, indices: Tensor) -> Tensor:
        """Compute δ (N, layers) against the bounds of the classes at `indices`."""
        deviations = []
        for values, low, high in pair_with_ranges(self._get_layers(signals), self.bounds_, indices):
            under = (low - values).relu_().div_(low.abs_().add_(1e-6))
            over = (values - high).relu_().div_(high.abs_().add_(1e-6))
            deviations.append(under.add_(over).sum(1))
        return torch.stack(deviations, 1).double()

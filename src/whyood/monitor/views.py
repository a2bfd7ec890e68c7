"""The vectors by which images are compared with known unusual examples."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.patch.tap import unpack_patches
from whyood.ensemble.ensemble import Ensemble
from whyood.signals.signals import Signals
from whyood.signals.store import Store


@dataclass(frozen=True, eq=False)
class Views:
    """Each of N images as a whole and, where a detector looks at regions, its P most unusual parts."""

    features: Tensor
    """(N, D) float16, of unit length."""
    regions: Tensor | None = None
    """(N, P, layers, values) int8."""
    weights: Tensor | None = None
    """(N, P) float16: how much each part counts."""

    @classmethod
    def of(cls, ensemble: Ensemble, signals: Signals) -> Views:
        """Make the views of a batch."""
        features = normalize(signals.require("features")).half()
        for detector in ensemble.detectors.scoring.values():
            if (picked := detector.pick_regions(signals)) is not None:
                return cls(features, picked[0], picked[1].half())
        return cls(features)

    @classmethod
    def read(cls, ensemble: Ensemble, store: Store) -> Views:
        """Make the views of a whole set."""
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return cls.join([cls.of(ensemble, batch) for batch in store.batches()])

    @classmethod
    def join(cls, parts: list[Views]) -> Views:
        """Lay views end to end."""
        return cls(**{name: torch.cat([part.state()[name] for part in parts]) for name in parts[0].state()})

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Tensor) -> Views:
        return Views(**{name: column[rows] for name, column in self.state().items()})

    def list_vectors(self) -> list[tuple[Tensor, Tensor]]:
        """List the whole image and then any regions, each as vectors (N, P, D) and their weights (N, P)."""
        found = [(self.features.float()[:, None], torch.ones(len(self), 1))]
        if self.regions is not None and self.weights is not None:
            found.append((unpack_patches(self.regions).flatten(2), self.weights.float()))
        return found

    def state(self) -> dict[str, Tensor]:
        """Return the keywords that make these views again."""
        return {name: column for name, column in vars(self).items() if column is not None}

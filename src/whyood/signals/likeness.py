"""Measures of how the likeness of images follows their order and their folders."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from whyood.signals.duplicates import make_points, measure_distances, standardise_grey
from whyood.signals.store import Store

_WINDOWS, _WINDOW = 4, 512
_FAR_LAGS = (12, 17, 24, 34, 48)
_CUT = 0.5
_ONE_SCENE = 0.7  # the median correlation of grey copies: over 0.85 for fixed cameras, and under 0.45 for other sets
_DEVIATIONS = 4


class Likeness:
    """Compares the images of a `store` whose rows are in the order of their names.

    Each argument `parts` gives every row a number, such as that of its folder. A large set is measured on a few
    windows of consecutive rows.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._points = store, make_points(store)
        starts = np.linspace(0, max(0, len(store) - _WINDOW), _WINDOWS).astype(int)
        self._rows = np.unique(np.minimum(starts[:, None] + np.arange(_WINDOW), len(store) - 1))

    def shows_one_scene(self) -> bool:
        """Tell whether most of the images are laid out alike, as from one fixed camera."""
        if self._store.signals.grey16 is None:
            return False
        grey = standardise_grey(self._store.gather("grey16")[self._rows[:: len(self._rows) // _WINDOW + 1]])
        return float((grey @ grey.T).median()) >= _ONE_SCENE

    def measure_tightness(self, parts: np.ndarray) -> float:
        """Return the median distance to the nearest image of the same part, as a share of that to any other part."""
        same = torch.from_numpy(parts[self._rows, None] == parts[self._rows])
        inside, outside = (self._distances.masked_fill(hidden, 3).amin(1) for hidden in (~same, same))
        compared = (inside < 3) & (outside < 3)
        return float((inside / outside)[compared].median()) if compared.any() else 1.0

    def measure_adjacency(self, runs: np.ndarray, parts: np.ndarray) -> float:
        """Return how often an image's nearest outside its run is in the run before or after, from 0 to 1.

        `runs` count up along the rows. The result is 0 for what chance would give within the images' `parts`.
        """
        runs, parts = runs[self._rows], parts[self._rows]
        steps, same_part = np.abs(runs[:, None] - runs), parts[:, None] == parts
        nearest = self._distances.masked_fill(torch.from_numpy(steps == 0), 3).argmin(1).numpy()
        counted = (parts[nearest] == parts) & (runs[nearest] != runs)
        found = (np.abs(runs[nearest] - runs) == 1)[counted].sum()
        chance = (((steps == 1) & same_part).sum(1)[counted] / ((steps > 0) & same_part).sum(1)[counted]).sum()
        return (found - chance) / (len(runs) - chance) if found > chance + _DEVIATIONS * chance**0.5 else 0.0

    def find_runs(self, parts: np.ndarray) -> np.ndarray:
        """Number the runs of images of one part, in which each is much nearer to the last than to those further on."""
        rows = np.arange(len(parts))
        further = np.median([self._measure_pairs(rows, (rows + lag) % len(rows)) for lag in _FAR_LAGS], 0)
        cuts = (self._measure_pairs(rows[:-1], rows[1:]) > _CUT * further[:-1]) | (parts[:-1] != parts[1:])
        return np.append(0, cuts.cumsum())

    def _measure_pairs(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (self._points[rows] - self._points[others]).norm(dim=1).float().square().numpy()

    @cached_property
    def _distances(self) -> Tensor:
        return measure_distances(self._points[self._rows.tolist()].float())

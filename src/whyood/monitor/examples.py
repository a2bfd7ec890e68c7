"""Known unusual images, and what a monitor learns from them: a rise in the score of images that are like them.

For each kind of example there is one direction, Fisher's discriminant against the normal images, in the view that
tells that kind best. An image's score rises only where it lies further that way than most normal images do. No score
falls, so kinds that were never seen are still caught.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.statistics import Moments
from whyood.monitor.views import Views

MOST_EXAMPLES = 2000
_LEAST_OF_A_KIND = 3
_MOST_KINDS = 20
_SHRINKAGE = 0.8
_FOLDS = 5
_RAISED = 0.1  # the share of normal images whose scores may rise
_STEEPEST, _SLOPE_PER_SPREAD = 2.0, 0.6


@dataclass(frozen=True, eq=False)
class Examples:
    """Images that the user says are unusual, each with its label or None, and its score before any rise."""

    views: Views
    scores: Tensor
    labels: list[str | None]
    digests: Tensor
    groups: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def keep(self, chosen: Tensor) -> Examples:
        """Return the examples that are true in `chosen`."""
        labels = [label for label, kept in zip(self.labels, chosen.tolist(), strict=True) if kept]
        return Examples(self.views[chosen], self.scores[chosen], labels, self.digests[chosen], self.groups[chosen])

    def add(self, later: Examples) -> Examples:
        """Return these and the `later` examples, which replace any of the same images."""
        earlier = self.keep(~torch.isin(self.digests, later.digests))
        return Examples(
            Views.join([earlier.views, later.views]),
            torch.cat([earlier.scores, later.scores]),
            earlier.labels + later.labels,
            torch.cat([earlier.digests, later.digests]),
            torch.cat([earlier.groups, later.groups + 1 + self.groups.max()]),
        )

    def state(self) -> dict[str, Any]:
        """Return the tree that `restore` takes."""
        return vars(self) | {"views": self.views.state()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Examples:
        """Rebuild examples from their `state`."""
        return cls(Views(**state["views"]), state["scores"], state["labels"], state["digests"], state["groups"])


class Kind(NamedTuple):
    """The score rises by `slope` for each unit that an image's `view` lies along `direction` beyond `start`."""

    label: str | None
    view: int
    direction: Tensor
    start: float
    slope: float

    def compute_rise(self, views: Views) -> Tensor:
        """Return each image's rise."""
        return self.rise_at(_measure_along(views.list_vectors()[self.view][0], self.direction))

    def rise_at(self, along: Tensor) -> Tensor:
        """Return the rise of images that lie so far `along` the direction."""
        return self.slope * (along - self.start).relu()


class Lesson(NamedTuple):
    """The kinds that were learned, and the rise of each normal image and each example under fits without it."""

    kinds: tuple[Kind, ...]
    normal_rises: Tensor
    example_rises: Tensor


def learn_kinds(examples: Examples, normal: Views, groups: Tensor, spread: float) -> Lesson:
    """Learn each kind of example against the `normal` images in their `groups`, whose scores have this `spread`."""
    sides = zip(normal.list_vectors(), examples.views.list_vectors(), strict=True)
    discriminants = [_Discriminant(vectors, groups, *unusual) for (vectors, _), unusual in sides]
    kinds, members = [], _sort_into_kinds(examples)
    normal_rises, example_rises = (torch.zeros(len(side), dtype=torch.float64) for side in (normal, examples))
    for label, rows in members.items():
        trials = [discriminant.fit(rows, examples.groups[rows]) for discriminant in discriminants]
        view = int(np.argmax([trial.separation for trial in trials]))
        trial = trials[view]
        slope = float(np.clip(_SLOPE_PER_SPREAD * trial.separation, 0, _STEEPEST)) * spread / trial.spread
        start = float(trial.normal.quantile(1 - _RAISED / len(members)))
        kinds.append(kind := Kind(label, view, trial.direction, start, slope))
        normal_rises = normal_rises.maximum(kind.rise_at(trial.normal))
        example_rises[rows] = kind.rise_at(trial.unusual)
    return Lesson(tuple(kinds), normal_rises, example_rises)


def _sort_into_kinds(examples: Examples) -> dict[str | None, Tensor]:
    """Return the rows of each kind. Rare labels are pooled, and a lone image teaches nothing, as it can't be tested."""
    rows: dict[str | None, list[int]] = {}
    for row, label in enumerate(examples.labels):
        rows.setdefault(label, []).append(row)
    for place, label in enumerate(sorted(rows, key=lambda label: -len(rows[label]))):
        is_rare = place >= _MOST_KINDS or len(examples.groups[rows[label]].unique()) < _LEAST_OF_A_KIND
        if is_rare and label is not None:
            rows.setdefault(None, []).extend(rows.pop(label))
    return {label: torch.tensor(own) for label, own in rows.items() if len(examples.groups[own].unique()) > 1}


@dataclass(frozen=True)
class _Trial:
    """A direction, and how far along it the normal images and the examples lie when each is left out."""

    direction: Tensor
    normal: Tensor
    unusual: Tensor
    spread: float
    separation: float
    """How many of the normal images' spreads the typical example lies beyond the typical normal image."""


class _Discriminant:
    """One view of the normal images, whitened with and without each fold of their groups, and of the examples."""

    def __init__(self, normal: Tensor, groups: Tensor, unusual: Tensor, weights: Tensor) -> None:
        self._normal, self._folds, self._unusual = normal, groups.unique(return_inverse=True)[1] % _FOLDS, unusual
        self._summaries = (unusual * weights[..., None]).sum(1)
        self._whole = _fit_whitening(normal)
        self._without = {fold: _fit_whitening(normal[self._folds != fold]) for fold in self._folds.unique().tolist()}

    def fit(self, rows: Tensor, groups: Tensor) -> _Trial:
        """Find the direction of some of the examples, which are in these `groups`."""
        normal = torch.empty(len(self._normal), dtype=torch.float64)
        for fold, model in self._without.items():
            direction = normalize(self._point_at(model, rows).sum(0), dim=0) @ model.whitener
            normal[self._folds == fold] = _measure_along(self._normal[self._folds == fold] - model.centre, direction)

        pointers, unusual = self._point_at(self._whole, rows), torch.empty(len(rows), dtype=torch.float64)
        for group in groups.unique():
            direction = normalize(pointers[groups != group].sum(0), dim=0) @ self._whole.whitener
            own = groups == group
            unusual[own] = _measure_along(self._unusual[rows[own]] - self._whole.centre, direction)

        direction = normalize(pointers.sum(0), dim=0) @ self._whole.whitener
        origin, scale = float(self._whole.centre @ direction), Fusion.fit(normal[:, None].numpy())
        separation = float(scale.standardise(unusual[:, None]).median())
        return _Trial(direction, normal + origin, unusual + origin, float(scale.spread[0]), separation)

    def _point_at(self, model: Gaussians, rows: Tensor) -> Tensor:
        """Return a unit vector from the normal images to each example, in the whitened space."""
        return normalize(model.whiten(self._summaries[rows]))


def _fit_whitening(vectors: Tensor) -> Gaussians:
    return Gaussians.of(*Moments().update(vectors.flatten(0, 1)).compute(), _SHRINKAGE).to(torch.float32)


def _measure_along(vectors: Tensor, direction: Tensor) -> Tensor:
    """Return how far along a direction the furthest two of each image's vectors (N, P, D) lie."""
    return (vectors @ direction).topk(min(2, vectors.shape[1])).values.mean(1).double()

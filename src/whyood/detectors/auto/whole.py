"""The default's evidence about an image as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.auto.kinds import find_kinds
from whyood.detectors.auto.space import Space, views_of
from whyood.detectors.auto.votes import errors, fit_votes, kernel, squared_distances
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.logits import predicted, top_logit
from whyood.detectors.numerics.matmul import product
from whyood.detectors.patch.tap import PATCHES
from whyood.detectors.patch.uniformity import narrowness
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

UNLIKE = "unlike any normal image as a whole"
USUAL_SPREAD = 0.2
"""Of votes and distances, which are on a scale of about 1."""

_MOST_VOTERS = 3000
_MOST_ROWS, _MOST_VALUES = 12_000, 10_000_000  # in the bank, unless the voters alone take more
_MOST_TO_CHOOSE = 800
_NEIGHBOURS = 10
_LAYOUT = 0.85
_LEAST_GROUPS = 5
_FEW_EACH, _MANY_EACH = 4, 30  # voters a class
# What the distance to the neighbours weighs against the top vote, with many labelled images a class and without.
_BESIDE_LABELS, _WITHOUT_LABELS = 0.15, 0.7
# With too few images of each class to learn it, the bank covers little of what the model knows.
_LOGIT, _LOGIT_IF_SPARSE = 1.0, 10.0


@dataclass
class Whole(Detector):
    """A weighted sum of standardised scores: no class's vote is high, the nearest normal images are far, and,
    where logits are given, the top one is low.

    The classes are the labels, or else the predicted ones, or else the kinds found by clustering. With `layout`,
    the images' layout joins their features if it tells the classes apart better or, without classes, if the
    images all look alike.
    """

    layout: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS

    @property
    def taps(self) -> Sequence[Tap]:
        return (PATCHES,) if self.layout else ()

    def _fit(self, data: Store) -> None:
        data = _in_turns(data, self.context.seed)
        voters = data.subset(range(min(len(data), _MOST_VOTERS)))
        plain = voters.only(Need.FEATURES | Need.LOGITS).take(slice(None))
        groups, classes = _groups(plain), self._classes(plain)
        self.narrowness_ = narrowness(plain.require("features"), classes, self.context.network) if self.layout else 0.0
        self.layout_ = self._layout(voters, classes, groups)

        views = _views(voters, layout=self.layout_ > 0)
        space = Space.of(views, self.layout_)
        rows = space.place(views)
        room = min(len(data), _MOST_ROWS, _MOST_VALUES // rows.shape[1])
        others = data.subset(range(len(rows), max(len(rows), room)))
        more = [space.place(_views(others, layout=self.layout_ > 0))] if len(others) else []
        self.space_, self.bank_ = (space.centres, space.scales), torch.cat([rows, *more]).half()

        bank = self.bank_.float()
        distances = squared_distances(bank[: len(rows)], bank)
        kin = groups[:, None] == _groups(data.only(Need.NOTHING).take(slice(len(bank))))
        apart = distances.masked_fill(kin, torch.inf) if len(bank) > 1 else distances
        self.neighbours_ = max(1, min(_NEIGHBOURS, (len(bank) - int(kin.sum(1).max())) // 4))
        well_labelled = classes is not None and len(rows) >= _MANY_EACH * len(self.classes_)
        if classes is None:
            classes = find_kinds(bank[: len(rows)], apart[:, : len(rows)], self.context.seed)
        weights, votes = fit_votes(distances[:, : len(rows)], classes, groups)
        self.weights_ = weights.T.contiguous().half()

        self.shares_ = np.array([1.0, _BESIDE_LABELS if well_labelled else _WITHOUT_LABELS])
        if plain.logits is not None:
            sparse = not self.classes_ and len(predicted(plain.logits).unique()) > len(rows) / _MANY_EACH
            self.shares_ = np.append(self.shares_, _LOGIT_IF_SPARSE if sparse else _LOGIT)
        columns = self._columns(votes, apart, plain)
        self.scale_ = Fusion.fit(columns, USUAL_SPREAD).state()
        self.split_ = float(np.median(_split(votes)))
        self.normal_ = self._terms(columns).sum(1)
        """Scores of the normal images, each without its group."""

    def _classes(self, signals: Signals) -> Tensor | None:
        """Numbered without gaps; None where there is one, or too few images of each to learn from."""
        self.classes_: list[int] = []
        labels = signals.labels if signals.labels is not None or signals.logits is None else predicted(signals.logits)
        if labels is None:
            return None
        known, classes = labels.unique(return_inverse=True)
        if not 1 < len(known) <= len(_groups(signals).unique()) / _FEW_EACH:
            return None
        self.classes_ = known.tolist()
        return classes

    def _layout(self, voters: Store, classes: Tensor | None, groups: Tensor) -> float:
        if not self.layout or classes is None:
            return _LAYOUT * self.narrowness_
        count = min(len(voters), _MOST_TO_CHOOSE)
        views, classes, found = _views(voters.subset(range(count)), layout=True), classes[:count], []
        for share in (0.0, _LAYOUT):
            rows = Space.of(views, share).place(views)
            found.append(errors(fit_votes(squared_distances(rows, rows), classes, groups[:count])[1], classes))
        # Classes that the features tell apart without a mistake, such as different products, keep them.
        (wrong, gap), (wrong_with, gap_with) = found
        return _LAYOUT if wrong_with < wrong - 0.004 and gap_with < 0.9 * gap else 0.0

    def _measure(self, signals: Signals) -> tuple[Tensor, np.ndarray]:
        bank, lengths, weights = self._working_copies
        rows = Space(*self.space_).place(views_of(signals, layout=self.layout_ > 0))
        votes, columns = [], []
        for start in range(0, len(rows), 512):
            distances = squared_distances(rows[start : start + 512], bank, lengths)
            votes.append(product(kernel(distances[:, : weights.shape[1]]), weights))
            columns.append(self._columns(votes[-1], distances, Signals(logits=signals.logits)[start : start + 512]))
        return torch.cat(votes), self._terms(np.concatenate(columns))

    def _columns(self, votes: Tensor, distances: Tensor, signals: Signals) -> np.ndarray:
        columns = [1 - votes.amax(1), distances.topk(self.neighbours_, largest=False).values.mean(1)]
        if len(self.shares_) > len(columns):
            logits = signals.require("logits")
            columns.append(logits.mean(1) - top_logit(logits))
        return torch.stack(columns, 1).numpy()

    def _terms(self, columns: np.ndarray) -> np.ndarray:
        return Fusion(**self.scale_).standardise(columns) * self.shares_

    def _score(self, signals: Signals) -> Tensor:
        return torch.from_numpy(self._measure(signals)[1].sum(1))

    def reasons(self, signals: Signals) -> list[str]:
        """The top vote's shortfall is what the other classes took, plus what no class got."""
        votes, terms = self._measure(signals)
        between = (_split(votes) - self.split_) / self.scale_["spread"][0]
        causes = np.column_stack([terms[:, 0] - between + terms[:, 1], between, terms[:, 2:]]).argmax(1)
        reasons = [(UNLIKE, UNLIKE, "the model is less sure of it than of normal images")[cause] for cause in causes]
        for row in np.flatnonzero((causes == 1) & (between > 0)):
            top, places = votes[row].topk(2)
            if top[1] >= top[0] / 3 > 0:
                reasons[row] = self._between(places.tolist())
        return reasons

    def _between(self, places: list[int]) -> str:
        if not self.classes_:
            return "between two kinds of normal image"
        first, second = (self.context.class_name(self.classes_[place]) for place in places)
        return f"between the known classes {first} and {second}"

    @cached_property
    def _working_copies(self) -> tuple[Tensor, Tensor, Tensor]:
        bank = self.bank_.float()
        return bank, bank.square().sum(1), self.weights_.float()


def _split(votes: Tensor) -> np.ndarray:
    """The votes that went to other classes than the top one."""
    return (votes.sum(1) - votes.amax(1)).numpy()


def _views(data: Store, *, layout: bool) -> list[Tensor]:
    batches = data.only(Need.FEATURES, (PATCHES,) if layout else ()).batches()
    return [torch.cat(view) for view in zip(*(views_of(batch, layout=layout) for batch in batches), strict=True)]


def _groups(signals: Signals) -> Tensor:
    return signals.require("groups")


def _in_turns(data: Store, seed: int) -> Store:
    """Shuffled so that any first rows hold as many groups as they can, and the classes evenly. It has `groups`."""
    keys = torch.arange(len(data)) if data.signals.digests is None else data.gather("digests").argsort(stable=True)
    data = data.subset(keys[torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))])
    if data.signals.groups is None or len(data.gather("groups").unique()) < _LEAST_GROUPS:
        # So few groups leave too little to compare with when one is left out.
        data = data.with_columns(groups=torch.arange(len(data.signals)))
    turns = _turns(data.gather("groups"))
    if data.signals.labels is not None:
        labels = data.gather("labels")
        turns = turns * len(data) + _turns(turns * (labels.max() + 1) + labels)
    return data.subset(turns.argsort(stable=True))


def _turns(values: Tensor) -> Tensor:
    """How many equal values come before each."""
    ordered, order = values.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order)) - torch.searchsorted(ordered, ordered))

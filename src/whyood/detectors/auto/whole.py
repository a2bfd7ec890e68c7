"""The default's evidence about an image as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.auto.kinds import find_kinds
from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.auto.space import Space, make_views
from whyood.detectors.auto.votes import apply_kernel, compute_squared_distances, fit_votes, measure_vote_errors
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.patch.tap import PATCHES
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

UNLIKE = "unlike any normal image as a whole"
_ROWS_AT_ONCE = 512


@dataclass
class WholeImage(Detector):
    """Scores an image as a whole.

    The score is a weighted sum of three standardised ones: no class's vote is high, the nearest normal images are
    far, and, where logits are given, the top one is low.

    The classes are the labels, or else the predicted ones, or else the kinds found by clustering. With `layout`,
    the images' layout joins their features if it tells the classes apart better or, without classes, if the
    images all look alike.
    """

    layout: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS
    constants: ClassVar[AutoSettings] = DESIGNED

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches, where the layout may be used."""
        return (PATCHES,) if self.layout else ()

    def _fit(self, data: Store) -> None:
        data = _interleave_rows(data, self.context.seed, self.constants.least_groups)
        voters = data.subset(range(min(len(data), self.constants.most_voters)))
        plain = voters.only(Need.FEATURES | Need.LOGITS).take(slice(None))
        groups, classes = plain.require("groups"), self._choose_classes(plain)
        self.narrowness_ = (
            measure_uniformity(plain.require("features"), classes, self.context.network) if self.layout else 0.0
        )
        self.layout_ = self._choose_layout(voters, classes, groups)

        views = _read_views(voters, layout=self.layout_ > 0)
        space = Space.fit(views, self.layout_)
        rows = space.project(views)
        room = min(len(data), self.constants.most_rows, self.constants.most_values // rows.shape[1])
        others = data.subset(range(len(rows), max(len(rows), room)))
        more = [space.project(_read_views(others, layout=self.layout_ > 0))] if len(others) else []
        self.space_, self.bank_ = (space.centres, space.scales), torch.cat([rows, *more]).half()

        bank = self.bank_.float()
        distances = compute_squared_distances(bank[: len(rows)], bank)
        same_group = groups[:, None] == data.gather("groups")[: len(bank)]
        apart = distances.masked_fill(same_group, torch.inf) if len(bank) > 1 else distances
        self.neighbours_ = max(1, min(self.constants.neighbours, (len(bank) - int(same_group.sum(1).max())) // 4))
        well_labelled = classes is not None and len(rows) >= self.constants.many_per_class * len(self.classes_)
        if classes is None:
            classes = find_kinds(bank[: len(rows)], apart[:, : len(rows)], self.context.seed, self.constants)
        weights, votes = fit_votes(distances[:, : len(rows)], classes, groups, self.constants)
        self.weights_ = weights.T.contiguous().half()

        self.shares_ = np.array(
            [1.0, self.constants.neighbours_with_labels if well_labelled else self.constants.neighbours_without_labels]
        )
        if plain.logits is not None:
            sparse = (
                not self.classes_
                and len(predict_classes(plain.logits).unique()) > len(rows) / self.constants.many_per_class
            )
            self.shares_ = np.append(self.shares_, self.constants.logit_if_sparse if sparse else self.constants.logit)
        columns = self._compute_columns(votes, apart, plain)
        self.scale_ = Fusion.fit(columns.numpy(), self.constants.usual_spread).state()
        self.split_ = float(np.median(_sum_other_votes(votes)))
        self.normal_ = self._weigh_columns(columns).sum(1).numpy()
        """Scores of the normal images, each without its group."""

    def _choose_classes(self, signals: Signals) -> Tensor | None:
        """Return each image's class, numbered without gaps; or None with one class, or too few images of each."""
        self.classes_: list[int] = []
        labels = (
            signals.labels if signals.labels is not None or signals.logits is None else predict_classes(signals.logits)
        )
        if labels is None:
            return None
        known, classes = labels.unique(return_inverse=True)
        if not 1 < len(known) <= len(signals.require("groups").unique()) / self.constants.few_per_class:
            return None
        self.classes_ = known.tolist()
        return classes

    def _choose_layout(self, voters: Store, classes: Tensor | None, groups: Tensor) -> float:
        if not self.layout or classes is None:
            return self.constants.layout * self.narrowness_
        count = min(len(voters), self.constants.layout_trial_rows)
        views, classes, found = _read_views(voters.subset(range(count)), layout=True), classes[:count], []
        for share in (0.0, self.constants.layout):
            rows = Space.fit(views, share).project(views)
            _, votes = fit_votes(compute_squared_distances(rows, rows), classes, groups[:count], self.constants)
            found.append(measure_vote_errors(votes, classes))
        # Classes that the features tell apart without a mistake, such as different products, keep them.
        (wrong, loss), (wrong_with_layout, loss_with_layout) = found
        fewer_wrong = wrong_with_layout < wrong - self.constants.layout_error_drop
        lower_loss = loss_with_layout < self.constants.layout_loss_share * loss
        return self.constants.layout if fewer_wrong and lower_loss else 0.0

    def _measure(self, signals: Signals) -> tuple[Tensor, Tensor]:
        bank, lengths, weights = self._working_copies
        rows = Space(*self.space_).project(make_views(signals, layout=self.layout_ > 0))
        votes, columns = [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            distances = compute_squared_distances(rows[start : start + _ROWS_AT_ONCE], bank, lengths)
            votes.append(apply_linear(apply_kernel(distances[:, : weights.shape[1]], self.constants), weights))
            columns.append(
                self._compute_columns(
                    votes[-1], distances, Signals(logits=signals.logits)[start : start + _ROWS_AT_ONCE]
                )
            )
        return torch.cat(votes), self._weigh_columns(torch.cat(columns))

    def _compute_columns(self, votes: Tensor, distances: Tensor, signals: Signals) -> Tensor:
        columns = [1 - votes.amax(1), distances.topk(self.neighbours_, largest=False).values.mean(1)]
        if len(self.shares_) > len(columns):
            logits = signals.require("logits")
            columns.append(logits.mean(1) - logits.amax(1))
        return torch.stack(columns, 1)

    def _weigh_columns(self, columns: Tensor) -> Tensor:
        return Fusion(**self.scale_).standardise(columns) * torch.tensor(self.shares_)

    def _score(self, signals: Signals) -> Tensor:
        return self._measure(signals)[1].sum(1)

    def reasons(self, signals: Signals) -> list[str]:
        """Say whether each image is unlike all normal ones, lies between two classes, or has a low top logit.

        What the top vote lacks is split into what the other classes took, and what no class got.
        """
        votes, weighed = self._measure(signals)
        terms = weighed.numpy()
        between = (_sum_other_votes(votes) - self.split_) / self.scale_["spread"][0]
        causes = np.column_stack([terms[:, 0] - between + terms[:, 1], between, terms[:, 2:]]).argmax(1)
        reasons = [(UNLIKE, UNLIKE, "the model is less sure of it than of normal images")[cause] for cause in causes]
        for row in np.flatnonzero((causes == 1) & (between > 0)):
            top, indices = votes[row].topk(2)
            if top[1] >= top[0] / 3 > 0:
                reasons[row] = self._describe_between(indices.tolist())
        return reasons

    def _describe_between(self, indices: list[int]) -> str:
        if not self.classes_:
            return "between two kinds of normal image"
        first, second = (self.context.class_name(self.classes_[index]) for index in indices)
        return f"between the known classes {first} and {second}"

    @cached_property
    def _working_copies(self) -> tuple[Tensor, Tensor, Tensor]:
        bank = self.bank_.float()
        return bank, bank.square().sum(1), self.weights_.float()


def _sum_other_votes(votes: Tensor) -> np.ndarray:
    """The votes that went to other classes than the top one."""
    return (votes.sum(1) - votes.amax(1)).numpy()


def _read_views(data: Store, *, layout: bool) -> list[Tensor]:
    batches = data.only(Need.FEATURES, (PATCHES,) if layout else ()).batches()
    return [torch.cat(view) for view in zip(*(make_views(batch, layout=layout) for batch in batches), strict=True)]


def _interleave_rows(data: Store, seed: int, least_groups: int) -> Store:
    """Shuffle the rows so that any first ones hold as many groups as they can, and the classes evenly.

    The result has `groups`.
    """
    keys = data.order_by_digest()
    data = data.subset(keys[torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))])
    if data.signals.groups is None or len(data.gather("groups").unique()) < least_groups:
        data = data.with_columns(groups=torch.arange(len(data.signals)))
    turns = _count_earlier(data.gather("groups"))
    if data.signals.labels is not None:
        labels = data.gather("labels")
        turns = turns * len(data) + _count_earlier(turns * (labels.max() + 1) + labels)
    return data.subset(turns.argsort(stable=True))


def _count_earlier(values: Tensor) -> Tensor:
    """How many equal values come before each."""
    ordered, order = values.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order)) - torch.searchsorted(ordered, ordered))

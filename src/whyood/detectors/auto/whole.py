"""The default's evidence about an image as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from whyood.detectors.auto.confidence import measure_doubt
from whyood.detectors.auto.kinds import find_kinds
from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.auto.space import Space, make_views
from whyood.detectors.auto.votes import Votes, apply_kernel, compute_squared_distances, measure_vote_errors
from whyood.detectors.base import Detector
from whyood.detectors.numerics.fusion import Fusion
from whyood.detectors.numerics.logits import predict_classes
from whyood.detectors.numerics.matmul import apply_linear
from whyood.detectors.patch.tap import PATCHES
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.signals.groups import count_earlier
from whyood.signals.signals import Need, Signals, Tap
from whyood.signals.store import Store

UNLIKE = "unlike any normal image as a whole"
_ROWS_AT_ONCE = 512


@dataclass
class WholeImage(Detector):
    """Scores an image as a whole.

    The score is a weighted sum of standardised measures: no class's vote is high, and the nearest normal images are
    far. Where logits are given there are two sums, joined by log sum exp: one mostly of the classifier's doubt, and
    one of those two measures alone. In a small, varied set, the score is the distance to the nearest normal images
    as a multiple of their own, so that a kind of image that was seen once counts as normal.

    The classes are the labels, or else the predicted ones, or else the kinds found by clustering. With `layout`,
    the images' layout joins their features if it tells the classes apart better or, without classes, if the
    images all look alike.
    """

    layout: bool = True

    needs = Need.FEATURES
    wants = Need.LOGITS
    constants: ClassVar[AutoSettings] = DESIGNED

    offsets_ = np.zeros(1)
    mean_ = torch.zeros(())
    confirmed_ = torch.zeros(0, dtype=torch.float16)
    gaps_ = torch.zeros(0)
    """In a small, varied set: each bank row's distance to its neighbours, as a multiple of the usual one."""

    @property
    def taps(self) -> Sequence[Tap]:
        """The patches, where the layout may be used."""
        return (PATCHES,) if self.layout else ()

    def _fit(self, data: Store) -> None:
        data = _interleave_rows(data, self.constants.least_groups)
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
        self._groups = data.gather("groups")[: len(bank)]
        same_group = groups[:, None] == self._groups
        apart = distances.masked_fill(same_group, torch.inf) if len(bank) > 1 else distances
        self.neighbours_ = max(1, min(self.constants.neighbours, (len(bank) - int(same_group.sum(1).max())) // 4))
        well_labelled = classes is not None and len(rows) >= self.constants.many_per_class * len(self.classes_)
        if classes is None:
            classes = find_kinds(bank[: len(rows)], apart[:, : len(rows)], self.constants)
        self._votes = Votes(distances[:, : len(rows)], classes, groups, self.constants)
        self.weights_, votes = self._votes.weights.T.contiguous().half(), self._votes.left_out

        is_small = len(groups.unique()) <= self.constants.few_groups and len(rows) == len(bank)
        if is_small and not (classes.any() or self.narrowness_ or plain.logits is not None):
            gaps = apart.topk(self.neighbours_, largest=False).values.mean(1).clamp_min(1e-6)
            self.gaps_ = (gaps / gaps.median()).clamp_min(self.constants.least_gap)
        self._choose_shares(plain, well_labelled=well_labelled)
        columns = self._compute_columns(votes, apart, plain)
        self.scale_ = Fusion.fit(columns.numpy(), self.constants.usual_spread).state()
        self.split_ = float(np.median(_sum_other_votes(votes)))
        self.normal_ = self._mix_columns(columns).logsumexp(1).numpy()
        """Scores of the normal images, each without its group."""

    def _choose_shares(self, signals: Signals, *, well_labelled: bool) -> None:
        """Set the weights (sums, measures), and each sum's log weight."""
        constants, features = self.constants, signals.require("features")
        if len(self.gaps_):
            self.shares_ = np.array([[0.0, 1.0]])
        elif signals.logits is None:
            near = constants.neighbours_with_labels if well_labelled else constants.neighbours_without_labels
            self.shares_ = np.array([[1.0, near]])
        else:
            measures = 5 if features.min() >= 0 else 4  # the sum of signed features says nothing
            self.shares_ = np.array([constants.confidence_mix, constants.distance_mix])[:, :measures].copy()
            self.offsets_, self.mean_ = np.array([0.0, constants.distance_log_weight]), features.mean(0)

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
            votes = Votes(compute_squared_distances(rows, rows), classes, groups[:count], self.constants).left_out
            found.append(measure_vote_errors(votes, classes))
        # Classes that the features tell apart without a mistake, such as different products, keep them.
        (wrong, loss), (wrong_with_layout, loss_with_layout) = found
        fewer_wrong = wrong_with_layout < wrong - self.constants.layout_error_drop
        lower_loss = loss_with_layout < self.constants.layout_loss_share * loss
        return self.constants.layout if fewer_wrong and lower_loss else 0.0

    def score_left_out(self, data: Store) -> Tensor:
        """Score each image by votes and neighbours that lack its group."""
        bank, lengths, weights = self._working_copies
        voters, scores = slice(weights.shape[1]), []
        for batch in data.only(Need.FEATURES | Need.LOGITS, self.taps if self.layout_ else ()).batches(_ROWS_AT_ONCE):
            distances = compute_squared_distances(self._project(batch), bank, lengths)
            same_group = batch.require("groups")[:, None] == self._groups
            votes = self._votes.predict_without(
                apply_kernel(distances[:, voters], self.constants), same_group[:, voters]
            )
            columns = self._compute_columns(votes, distances.masked_fill_(same_group, torch.inf), batch)
            scores.append(self._mix_columns(columns).logsumexp(1))
        return torch.cat(scores)

    def _project(self, signals: Signals) -> Tensor:
        return Space(*self.space_).project(make_views(signals, layout=self.layout_ > 0))

    def add_normal(self, signals: Signals) -> bool:
        """Keep the images, so that any which is near one of them scores low."""
        self.confirmed_ = torch.cat([self.confirmed_, self._project(signals).half()])[-self.constants.most_confirmed :]
        return True

    def _measure(self, rows: Tensor, signals: Signals) -> tuple[Tensor, Tensor]:
        """Return the votes and the measures of images, given their projected `rows`."""
        bank, lengths, weights = self._working_copies
        plain, votes, columns = Signals(signals.features, signals.logits), [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            distances = compute_squared_distances(rows[start : start + _ROWS_AT_ONCE], bank, lengths)
            votes.append(apply_linear(apply_kernel(distances[:, : weights.shape[1]], self.constants), weights))
            columns.append(self._compute_columns(votes[-1], distances, plain[start : start + _ROWS_AT_ONCE]))
        return torch.cat(votes), torch.cat(columns)

    def _compute_columns(self, votes: Tensor, distances: Tensor, signals: Signals) -> Tensor:
        nearest, rows = distances.topk(self.neighbours_, largest=False)
        near = nearest.mean(1) / self.gaps_[rows].mean(1) if len(self.gaps_) else nearest.mean(1)
        columns, measures = torch.stack([1 - votes.amax(1), near], 1), self.shares_.shape[-1]
        if measures > 2:
            doubt = measure_doubt(signals.require("features"), signals.require("logits"), self.mean_)
            columns = torch.cat([columns, doubt], 1)
        return columns[:, :measures]

    def _mix_columns(self, columns: Tensor) -> Tensor:
        """Return each weighted sum (N, sums)."""
        terms = Fusion(**self.scale_).standardise(columns)[:, None] * torch.tensor(np.atleast_2d(self.shares_))
        return terms.sum(2) + torch.tensor(self.offsets_)

    def _score(self, signals: Signals) -> Tensor:
        rows = self._project(signals)
        scores = self._mix_columns(self._measure(rows, signals)[1]).logsumexp(1)
        return torch.minimum(scores, self._score_by_confirmed(rows)) if len(self.confirmed_) else scores

    def _score_by_confirmed(self, rows: Tensor) -> Tensor:
        """Return the distance to the nearest confirmed image, on the scale of the scores."""
        nearest = compute_squared_distances(rows, self.confirmed_.float()).amin(1).double()
        spreads = (nearest - self.scale_["centre"][1]) / self.scale_["spread"][1] + self.constants.confirmed_margin
        usual = Fusion.fit(self.normal_[:, None])
        return float(usual.centre[0]) + float(usual.spread[0]) * spreads

    def reasons(self, signals: Signals) -> list[str]:
        """Say whether each image is unlike all normal ones, lies between two classes, or leaves the classifier unsure.

        What the top vote lacks is split into what the other classes took, and what no class got.
        """
        votes, columns = self._measure(self._project(signals), signals)
        shares = np.atleast_2d(self.shares_)[self._mix_columns(columns).argmax(1).numpy()]
        terms = Fusion(**self.scale_).standardise(columns).numpy() * shares
        between = shares[:, 0] * (_sum_other_votes(votes) - self.split_) / self.scale_["spread"][0]
        doubt = np.where(shares[:, 2:].any(1), terms[:, 2:].sum(1), -np.inf)
        causes = np.column_stack([terms[:, 0] - between + terms[:, 1], between, doubt]).argmax(1)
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


def _interleave_rows(data: Store, least_groups: int) -> Store:
    """Shuffle the rows so that any first ones hold as many groups as they can, and the classes evenly.

    The result has `groups`.
    """
    keys = data.order_by_digest()
    data = data.subset(keys[torch.randperm(len(data), generator=torch.Generator().manual_seed(0))])
    if data.signals.groups is None or len(data.gather("groups").unique()) < least_groups:
        data = data.with_columns(groups=None).with_groups()
    turns = count_earlier(data.gather("groups"))
    if data.signals.labels is not None:
        labels = data.gather("labels")
        turns = turns * len(data) + count_earlier(turns * (labels.max() + 1) + labels)
    return data.subset(turns.argsort(stable=True))

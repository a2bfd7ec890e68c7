"""Models on embedded graphs. scikit-learn fits them, and what they learn is kept and run as plain arrays."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import log_softmax, logsumexp
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import OneClassSVM
from sklearn.utils.class_weight import compute_sample_weight

from whyood.detectors.numerics.gaussians import Gaussians
from whyood.detectors.statistics import Moments
from whyood.detectors.vcn.clusters import compute_squared_distances, find_distinct_means
from whyood.detectors.vcn.trees import Trees
from whyood.errors import UnsuitedError

_ROWS_AT_ONCE = 2048
_LEAST_SPREAD = 1e-4


class Scorer:
    """A model that is fitted on embedded graphs, and scores unusual ones higher."""

    supervised: ClassVar[bool] = False
    cut_: float

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, rows: np.ndarray, labels: np.ndarray | None = None) -> Self:
        """Learn from rows. Without supervision, all are normal and `labels` are their classes, if they have any."""
        self._fit(rows, np.zeros(len(rows), np.int64) if labels is None else np.asarray(labels, np.int64))
        self.cut_ = self._choose_cut(rows)
        return self

    def score(self, rows: np.ndarray) -> np.ndarray:
        """Score each row. Higher is more unusual."""
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return np.concatenate([np.zeros(0), *(self._score(rows[start : start + _ROWS_AT_ONCE]) for start in starts)])

    def decide(self, rows: np.ndarray) -> np.ndarray:
        """Which rows the model itself calls unusual, as in the paper. A monitor's verdict is calibrated instead."""
        return self.score(rows) > self.cut_

    def state(self) -> dict[str, Any]:
        """Return the scorer's name and what it has learned, as a tree that can be saved."""
        return {"name": next(name for name, kind in SCORERS.items() if kind is type(self)), "attributes": vars(self)}

    @staticmethod
    def restore(state: dict[str, Any]) -> Scorer:
        """Rebuild a scorer from its `state`."""
        scorer = SCORERS[state["name"]]()
        vars(scorer).update(state["attributes"])
        return scorer

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        raise NotImplementedError

    def _score(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _choose_cut(self, rows: np.ndarray) -> float:
        return float(np.quantile(self.score(self._sample(rows, 10_000)), 0.95))

    def _sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        return rows if len(rows) <= most else rows[np.random.default_rng(self.seed).choice(len(rows), most, False)]


class Prototypes(Scorer):
    """The least squared distance to a prototype, in units of that prototype's own spread, so 1 is typical.

    There is a prototype for each distinct kind of image in each class. Dividing by the spread keeps a varied kind,
    such as streets, from setting the threshold for a uniform one, such as kitchens.
    """

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        means, totals, counts = [], [], []
        for label in np.unique(labels):
            members = self._sample(rows[labels == label], 10_000)
            means.append(find_distinct_means(members, self.seed))
            distances = compute_squared_distances(members, means[-1])
            totals.append(np.bincount(distances.argmin(axis=1), distances.min(axis=1), len(means[-1])))
            counts.append(np.bincount(distances.argmin(axis=1), minlength=len(means[-1])))
        total, count = np.concatenate(totals), np.concatenate(counts)
        pooled = max(total.sum() / count.sum(), _LEAST_SPREAD)
        # A spread that was measured on few rows is mostly the pooled one, and any is at least a quarter so.
        own = 0.75 * (count - 1).clip(min=0) / (count + 4)
        self.prototypes_, self.spreads_ = np.concatenate(means), own * total / count.clip(min=1) + (1 - own) * pooled

    def _score(self, rows: np.ndarray) -> np.ndarray:
        return (compute_squared_distances(rows, self.prototypes_) / self.spreads_).min(axis=1)


class Mahalanobis(Scorer):
    """Half the squared Mahalanobis distance to the nearest class, under one shrunk covariance."""

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        moments = Moments()
        for chunk, own in zip(*(torch.tensor(a).split(_ROWS_AT_ONCE) for a in (rows, labels)), strict=True):
            moments.update(chunk.double(), own)
        self.gaussians_ = tuple(Gaussians.of(*moments.compute()))

    def _score(self, rows: np.ndarray) -> np.ndarray:
        gaussians = Gaussians(*self.gaussians_)
        return gaussians.nearest(gaussians.whiten(torch.tensor(rows))).numpy() / 2


class OneClass(Scorer):
    """A one-class SVM with an RBF kernel and scikit-learn's settings, on at most 5,000 rows."""

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        rows = self._sample(rows, 5000).astype(np.float64)
        self.gamma_ = 1 / (rows.shape[1] * float(rows.var()) or 1)
        model = OneClassSVM(gamma=self.gamma_).fit(rows)
        self.support_, self.weights_ = model.support_vectors_.astype(np.float32), model.dual_coef_[0]
        self.offset_ = float(model.offset_[0])

    def _score(self, rows: np.ndarray) -> np.ndarray:
        # In log space, so that rows far from every support vector don't tie.
        kernels = -self.gamma_ * compute_squared_distances(rows, self.support_)
        return np.log(self.offset_) - logsumexp(kernels + np.log(self.weights_), axis=1)

    def _choose_cut(self, rows: np.ndarray) -> float:
        """Set the cut just outside the boundary, on which equal normal rows can lie within the solver's tolerance."""
        return 1e-3 / self.offset_ + 1e-4


class SupervisedScorer(Scorer):
    """A supervised model that weights all classes alike. The score is the log odds against label 0, the normal one."""

    supervised = True
    classes_: np.ndarray

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Return probabilities (rows, classes), with a column for each label that `fit` saw, in ascending order."""
        return np.exp(log_softmax(self._compute_logits(rows), axis=1))

    def _fit(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise UnsuitedError("needs examples of at least two classes")
        self._train(rows, labels, compute_sample_weight("balanced", labels))

    def _score(self, rows: np.ndarray) -> np.ndarray:
        logits = self._compute_logits(rows)
        return logsumexp(logits[:, 1:], axis=1) - logits[:, 0]

    def _choose_cut(self, rows: np.ndarray) -> float:
        return 0.0

    def _train(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        raise NotImplementedError

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Logistic(SupervisedScorer):
    """Logistic regression. Its penalty is relative to the rows' spread, so their scale doesn't matter."""

    STRENGTH = 4.0

    def _train(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        spread = float(self._sample(rows, 10_000).var(axis=0).sum()) or 1.0
        model = LogisticRegression(alpha=spread / self.STRENGTH, max_iter=1000).fit(rows, labels, weights)
        self.weights_, self.bias_ = model.coef_.astype(np.float64), model.intercept_.astype(np.float64)

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        return _expand_binary_logits(rows @ self.weights_.T + self.bias_)


class Boosting(SupervisedScorer):
    """Gradient boosting: 200 rounds of trees of depth 3, each split trying the root of the number of columns."""

    def _train(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        model = GradientBoostingClassifier(n_estimators=200, max_features="sqrt", init="zero", random_state=self.seed)
        estimators = model.fit(rows, labels, weights).estimators_
        self.trees_, self.groups_, self.rate_ = (
            tuple(Trees.of(estimators.ravel())),
            estimators.shape[1],
            model.learning_rate,
        )

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        return _expand_binary_logits(self.rate_ * Trees(*self.trees_).sum_leaves(rows, self.groups_))


class Forest(SupervisedScorer):
    """A random forest of 200 trees with at most 1,024 leaves each."""

    def _train(self, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        model = RandomForestClassifier(200, max_leaf_nodes=1024, random_state=self.seed, n_jobs=torch.get_num_threads())
        self.trees_ = tuple(Trees.of(model.fit(rows, labels, weights).estimators_))

    def _compute_logits(self, rows: np.ndarray) -> np.ndarray:
        return np.log(Trees(*self.trees_).sum_leaves(rows) + 0.5)  # half a vote keeps a unanimous forest's odds finite


SCORERS: dict[str, type[Scorer]] = {
    "prototypes": Prototypes,
    "mahalanobis": Mahalanobis,
    "ocsvm": OneClass,
    "logistic": Logistic,
    "boosting": Boosting,
    "forest": Forest,
}


def _expand_binary_logits(logits: np.ndarray) -> np.ndarray:
    """Add the first of two classes' log odds, which scikit-learn leaves out."""
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits

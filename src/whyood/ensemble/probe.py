"""Fitting a linear head to the user's classes."""

import warnings

from torch import Tensor

from whyood.signals.head import Head
from whyood.signals.signals import Need
from whyood.signals.store import Store

_MOST_ROWS = 50_000
_PENALTY = 0.1


def fit_probe(data: Store, classes: int, seed: int = 0) -> Head:
    """Fit a head by multinomial logistic regression, on centred features of unit mean length.

    The loss is the summed cross-entropy plus 0.1·‖W‖²/2, so the result doesn't depend on the features' scale.
    """
    if len(data) > _MOST_ROWS:
        _, data = data.split(_MOST_ROWS / len(data), seed)
    signals = data.only(Need.FEATURES).take(slice(None))
    features, labels = signals.require("features"), signals.require("labels")
    centre = features.mean(0)
    scale = float((features - centre).square().sum(1).mean().sqrt()) or 1.0
    weight, bias = _regress((features - centre) / scale, labels, classes)
    return Head(weight / scale, bias - weight @ centre / scale)


def _regress(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return the weight (classes, features) and the bias."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import, and only a fit with labels needs it
    from sklearn.linear_model import LogisticRegression

    # With two classes scikit-learn fits one logit, the difference of two, which has twice their penalty.
    strength = (2 if classes == 2 else 1) / _PENALTY
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(C=strength, tol=1e-6, max_iter=100).fit(features.numpy(), labels.numpy())
    head = Head.of((model.coef_, model.intercept_)).expand_single_logit()
    return head.weight, head.bias

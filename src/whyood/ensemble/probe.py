"""Fitting a linear head to the user's classes."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits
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
    """Return the weight (classes, features) and the bias, by L-BFGS.

    scikit-learn's `LogisticRegression` gives the same, but more slowly: it would add a second to a small fit.
    """
    from scipy.optimize import minimize

    rows = torch.arange(len(labels))

    def unpack(values: np.ndarray) -> tuple[Tensor, Tensor]:
        bias, weight = torch.from_numpy(values).float().tensor_split([classes])
        return weight.view(classes, -1), bias

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = unpack(values)
        log_probabilities = torch.addmm(bias, features, weight.T).log_softmax(1)
        errors = log_probabilities.exp()
        errors[rows, labels] -= 1
        gradient = torch.cat([errors.sum(0), (errors.T @ features + _PENALTY * weight).flatten()])
        loss = _PENALTY / 2 * weight.square().sum() - log_probabilities[rows, labels].double().sum()
        return float(loss) / len(rows), gradient.double().numpy() / len(rows)

    start, options = np.zeros(classes * (features.shape[1] + 1)), {"maxiter": 100, "gtol": 1e-6}
    # SciPy's threads and torch's would compete for the cores at every step.
    with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}):
        return unpack(minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)

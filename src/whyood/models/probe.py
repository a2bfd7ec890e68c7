"""Fitting a linear head to the user's classes."""

import torch
from torch import Tensor

from whyood.models.head import Head
from whyood.models.signals import Need
from whyood.models.store import Store

_MOST_ROWS = 50_000
_PENALTY = 0.1


def fit_probe(data: Store, classes: int, seed: int = 0) -> Head:
    """Multinomial logistic regression on centred features of unit mean length, folded into one head.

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
    weight, bias = torch.zeros(classes, features.shape[1]), torch.zeros(classes)
    rows = torch.arange(len(labels))
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, tolerance_grad=1e-6, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        log_probabilities = torch.addmm(bias, features, weight.T).log_softmax(1)
        errors = log_probabilities.exp()
        errors[rows, labels] -= 1
        weight.grad = (errors.T @ features + _PENALTY * weight) / len(rows)
        bias.grad = errors.mean(0)
        return (_PENALTY / 2 * weight.square().sum() - log_probabilities[rows, labels].sum()) / len(rows)

    optimiser.step(loss)
    return weight.detach(), bias.detach()

"""Kernel ridge regression onto classes. Near normal images one class gets a vote of 1; far from them, none does."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from whyood.detectors.auto.settings import DESIGNED, AutoSettings
from whyood.detectors.numerics.matmul import apply_linear


def compute_squared_distances(rows: Tensor, bank: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return the squared distances (N, M) of centred rows. `lengths` are the bank's squared lengths, if known."""
    lengths = bank.square().sum(1) if lengths is None else lengths
    return apply_linear(-2 * rows, bank, lengths).add_(rows.square().sum(1, keepdim=True)).clamp_min_(0)


def apply_kernel(distances: Tensor, constants: AutoSettings = DESIGNED) -> Tensor:
    """Turn squared distances into similarities from 0 to 1."""
    # The floor keeps later products clear of subnormal numbers, which are slow.
    return (distances / -constants.bandwidth).clamp_min_(-30).exp_()


class Votes:
    """The regression of N images' `classes` on their squared `distances` (N, N), with and without each of `groups`.

    With P = (kernel + ridge·I)⁻¹ and one-hot Y, the weights are A = P·Y. Leaving out a group g takes P_·g·P_gg⁻¹·A_g
    from them, so one inverse stands for all those fits.

    Attributes:
        weights: A (N, K).
        left_out: The votes (N, K) that each image gets from a fit without its group.
    """

    def __init__(self, distances: Tensor, classes: Tensor, groups: Tensor, constants: AutoSettings = DESIGNED) -> None:
        system = apply_kernel(distances, constants)
        ridge = constants.ridge if classes.any() else max(constants.ridge, constants.ridge_per_image * len(classes))
        system.diagonal().fill_(1 + ridge)
        self._inverse, targets = torch.cholesky_inverse(torch.linalg.cholesky(system)), one_hot(classes).float()
        self.weights = self._inverse @ targets
        self._errors = torch.empty_like(targets)  # P_gg⁻¹·A_g
        _, membership, sizes = groups.unique(return_inverse=True, return_counts=True)
        by_group = membership.argsort(stable=True)
        for size in sizes.unique().tolist():
            rows = by_group[sizes[membership[by_group]] == size].view(-1, size)
            self._errors[rows] = torch.linalg.solve(self._inverse[rows[:, :, None], rows[:, None]], self.weights[rows])
        self.left_out = targets - self._errors

    def predict_without(self, similarities: Tensor, same_group: Tensor) -> Tensor:
        """Return the votes of any M images from fits without their groups. Both arguments are (M, N)."""
        return similarities @ self.weights - (similarities @ self._inverse * same_group) @ self._errors


def measure_vote_errors(votes: Tensor, classes: Tensor) -> tuple[float, float]:
    """The share of wrong top votes, and the mean squared distance of the votes from the right ones."""
    return float((votes.argmax(1) != classes).float().mean()), float((votes - one_hot(classes)).square().sum(1).mean())

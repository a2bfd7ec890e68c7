"""Gradients of the model's input, for the methods that move an image a small step along one."""

from collections.abc import Callable

import torch
from torch import Tensor

from whyood.errors import UnsuitedError, first_line
from whyood.models.network import Network
from whyood.models.runtime.batches import is_out_of_memory


def compute_input_gradient(
    network: Network, inputs: Tensor, objective: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the float32 features of normalised inputs, and each input's gradient of `objective(features)`."""
    with torch.inference_mode(False), torch.enable_grad():
        inputs = inputs.clone().requires_grad_()
        features = network.features(inputs)
        try:
            (gradient,) = torch.autograd.grad(objective(features).sum(), inputs)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise UnsuitedError(f"needs gradients, which this model doesn't give ({first_line(error)})") from error
    return features.detach(), gradient


def require_gradients(network: Network) -> None:
    """Refuse at `fit` a model that would fail only when scoring."""
    compute_input_gradient(network, network.normalise(network.synthetic[:1]), lambda features: features)

"""The ODIN detector."""

from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.base import Detector
from whyood.detectors.baselines._gradients import compute_input_gradient, require_gradients
from whyood.detectors.numerics.logits import compute_top_probability
from whyood.signals.signals import Need, Signals
from whyood.signals.store import Store


@dataclass
class ODIN(Detector):
    """The top probability at a high temperature, after nudging the image towards its predicted class.

    x′ = x − ε·sign(∇ₓ CE(z/T, ŷ))/std, so ε is in pixel units with 1 as white, and
    score = −max_c softmax(z(x′)/T)_c. Each image costs two forward passes and a backward one.
    Liang et al., "Enhancing The Reliability of Out-of-distribution Image Detection in Neural Networks", 2018.

    Args:
        temperature: T, which divides the logits.
        epsilon: ε, the size of the step.
    """

    temperature: float = 1000.0
    epsilon: float = 0.0014

    needs = Need.PIXELS | Need.HEAD
    compares_classes = True
    evidence = "no class stands out, even after the image is nudged towards the likeliest one"

    def _check_settings(self) -> None:
        self._require(self.temperature > 0, "temperature must be above 0")
        self._require(self.epsilon >= 0, "epsilon must be 0 or more")

    def _fit(self, data: Store) -> None:
        require_gradients(self.network)

    def _score(self, signals: Signals) -> Tensor:
        features = self.network.map_batches(self._run_nudged, signals.require("pixels"))
        return -compute_top_probability(self.head(torch.cat(features).double()), self.temperature)

    def _run_nudged(self, pixels: Tensor) -> Tensor:
        inputs = self.network.normalise(pixels)
        _, gradient = compute_input_gradient(self.network, inputs, self._compute_margin)
        steps = self.epsilon / inputs.new_tensor(self.network.preprocess.std).view(-1, 1, 1)
        return self.network.features(inputs.addcmul(gradient.sign_(), steps)).cpu()

    def _compute_margin(self, features: Tensor) -> Tensor:
        """The top class's log-odds, times T. Its gradient points as that of −CE does, and never vanishes."""
        logits = self.head(features)
        top, classes = logits.max(1, keepdim=True)
        return top[:, 0] - self.temperature * (logits / self.temperature).scatter(1, classes, -torch.inf).logsumexp(1)

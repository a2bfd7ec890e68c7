"""Where in an image a pattern lies."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate

from whyood.detectors.code.readers import seed_from_content
from whyood.errors import first_line
from whyood.models.network import Network

log = logging.getLogger(__name__)

_NOISE = 0.2
_BLUR = 5 / 224
_BINS = 256
_COARSE_SIDE = 64


@dataclass(frozen=True)
class Tracer:
    """Finds the pixels behind a pattern, by SmoothGrad on one model."""

    network: Network
    samples: int
    seed: int

    def trace_regions(self, image: Tensor, kernels: Tensor, correlations: Tensor) -> list[np.ndarray] | None:
        """The pixels behind each kernel's best match in `correlations`, or None if the model gives no gradients."""
        try:
            heat = compute_smoothgrad(
                self.network, image, kernels, correlations.flatten(1).argmax(1), self.samples, self.seed
            )
        except RuntimeError as error:
            log.info("Patterns are outlined from the feature map: the model gives no gradients (%s)", first_line(error))
            return None
        return [find_region(one) for one in heat]


def find_coarse_regions(correlations: Tensor) -> list[np.ndarray]:
    """The cells around each kernel's best match."""
    return [find_region(heat) for heat in compute_activation(correlations)]


def compute_smoothgrad(
    network: Network, image: Tensor, kernels: Tensor, cells: Tensor, samples: int, seed: int
) -> np.ndarray:
    """How much each pixel moves each kernel's correlation at its own cell of the map: (kernels, height, width).

    Signed gradients are averaged over noisy copies of `image`, whose noise is seeded by its content. Their
    magnitude is averaged over colours and blurred. The kernels share the forward passes.
    Smilkov et al., "SmoothGrad: removing noise by adding noise", 2017.
    """
    noise = seed_from_content(image, seed).standard_normal((samples, *image.shape), np.float32)
    values = image / 255 if image.dtype == torch.uint8 else image.float()
    noisy = (values + _NOISE * (values.max() - values.min()) * torch.from_numpy(noise)).clamp(0, 1)

    def sum_gradients(copies: Tensor) -> Tensor:
        inputs = network.normalise(copies).clone().requires_grad_()
        maps, sums = network.maps(inputs).flatten(2), []
        for kernel, cell in zip(kernels.to(network.device, copy=True), cells.tolist(), strict=True):
            (gradient,) = torch.autograd.grad((maps[:, :, cell] * kernel).sum(), inputs, retain_graph=True)
            sums.append(gradient.sum(0).cpu())
        return torch.stack(sums)

    with torch.inference_mode(False), torch.enable_grad():
        total = torch.stack(network.map_batches(sum_gradients, noisy)).sum(0)
    blur = _BLUR * max(image.shape[1:])
    return ndimage.gaussian_filter((total / samples).abs().mean(1).numpy(), (0, blur, blur))


def compute_activation(correlations: Tensor) -> np.ndarray:
    """The softmax of each correlation map (kernels, rows, columns), enlarged: a coarse heat map, with no model."""
    shares = correlations.flatten(1).softmax(1).view_as(correlations)
    size = [max(_COARSE_SIDE, side) for side in shares.shape[1:]]
    return interpolate(shares[None].sqrt(), size, mode="bicubic")[0].numpy()


def find_region(heat: np.ndarray) -> np.ndarray:
    """The largest connected part of a heat map that lies above Otsu's threshold. A flat map has none."""
    parts, count = ndimage.label(heat > find_otsu_threshold(heat))
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else np.zeros(heat.shape, bool)


def find_otsu_threshold(values: np.ndarray) -> float:
    """The threshold that leaves the most variance between the values below it and those above."""
    low, high = float(values.min()), float(values.max())
    if not low < high:
        return high
    counts, edges = np.histogram((values - low) / (high - low), _BINS, (0, 1))
    below, sums = counts.cumsum(dtype=float), (counts * np.arange(_BINS)).cumsum(dtype=float)
    between = (sums[-1] * below[:-1] - sums[:-1] * below[-1]) ** 2 / (below[:-1] * (below[-1] - below[:-1]))
    return low + float(edges[1 + between.argmax()]) * (high - low)

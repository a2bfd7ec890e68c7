"""Where training gets its maps: from the store, or from the model again, on augmented images."""

import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from whyood.detectors.code.training import Reader
from whyood.models.network import Network
from whyood.signals.disk_column import rows_of
from whyood.signals.signals import Signals

_PADDING = 4


def of(signals: Signals, device: torch.device | str, augmenting: Network | None, seed: int) -> Reader:
    read = stored(signals.require("maps"), device)
    return augmented(read, signals.require("pixels"), augmenting, seed) if augmenting else read


def stored(maps: Tensor, device: torch.device | str = "cpu") -> Reader:
    """Read rows of `maps`, which may be mapped from disk, into buffers: fresh memory would cost more than the copy."""
    room, widened = maps.new_empty(0), torch.empty(0, dtype=torch.float32, device=device)

    def read(rows: Tensor, epoch: int | None) -> Tensor:
        nonlocal room
        if len(rows) > len(room):
            room = maps.new_empty((len(rows), *maps.shape[1:]))
        picked = rows_of(maps, rows, room[: len(rows)])
        if picked.dtype == widened.dtype and widened.is_cpu:
            return picked
        return widened.resize_(picked.shape).copy_(picked)

    return read


def augmented(clean: Reader, pixels: Tensor, network: Network, seed: int) -> Reader:
    """Run the model on a new flip and shift of each image in each epoch."""

    def read(rows: Tensor, epoch: int | None) -> Tensor:
        if epoch is None:
            return clean(rows, None)
        images = [jittered(pixels[row], content_random(pixels[row], seed, epoch)) for row in rows.tolist()]
        chunks = torch.stack(images).split(network.batch_size)
        return torch.cat([network.maps(network.inputs(chunk)) for chunk in chunks]).contiguous()

    return read


def jittered(image: Tensor, random: np.random.Generator) -> Tensor:
    """A random crop of the image padded with 4 black pixels, mirrored half of the time."""
    _, height, width = image.shape
    top, left = random.integers(2 * _PADDING + 1, size=2)
    crop = pad(image, [_PADDING] * 4)[:, top : top + height, left : left + width]
    return crop.flip(2) if random.integers(2) else crop


def content_random(image: Tensor, *seeds: int) -> np.random.Generator:
    """Random numbers that follow from an image's pixels, and not from its name or place."""
    return np.random.default_rng([zlib.crc32(image.contiguous().numpy().data), *(seed % 2**64 for seed in seeds)])

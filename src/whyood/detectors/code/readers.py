"""Where training gets its maps: from the store, or from the model again, on augmented images."""

import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from whyood.detectors.code.training import MapReader
from whyood.models.network import Network
from whyood.signals.disk_column import read_column_rows
from whyood.signals.signals import Signals

_PADDING = 4


def make_reader(signals: Signals, device: torch.device | str, augmenting: Network | None, seed: int) -> MapReader:
    """Make the reader of training maps: the stored ones, or with an `augmenting` network, new ones."""
    read = make_store_reader(signals.require("maps"), device)
    return make_augmenting_reader(read, signals.require("pixels"), augmenting, seed) if augmenting else read


def make_store_reader(maps: Tensor, device: torch.device | str = "cpu") -> MapReader:
    """Read rows of `maps`, which may be mapped from disk, into buffers: fresh memory would cost more than the copy."""
    room, widened = maps.new_empty(0), torch.empty(0, dtype=torch.float32, device=device)

    def read(rows: Tensor, epoch: int | None) -> Tensor:
        nonlocal room
        if len(rows) > len(room):
            room = maps.new_empty((len(rows), *maps.shape[1:]))
        picked = read_column_rows(maps, rows, room[: len(rows)])
        if picked.dtype == widened.dtype and widened.is_cpu:
            return picked
        return widened.resize_(picked.shape).copy_(picked)

    return read


def make_augmenting_reader(clean: MapReader, pixels: Tensor, network: Network, seed: int) -> MapReader:
    """Run the model on a new flip and shift of each image in each epoch."""

    def read(rows: Tensor, epoch: int | None) -> Tensor:
        if epoch is None:
            return clean(rows, None)
        images = [jitter_image(pixels[row], seed_from_content(pixels[row], seed, epoch)) for row in rows.tolist()]
        parts = network.map_batches(lambda batch: network.maps(network.normalise(batch)), torch.stack(images))
        return torch.cat(parts).contiguous()

    return read


def jitter_image(image: Tensor, random: np.random.Generator) -> Tensor:
    """A random crop of the image padded with 4 black pixels, mirrored half of the time."""
    _, height, width = image.shape
    top, left = random.integers(2 * _PADDING + 1, size=2)
    crop = pad(image, [_PADDING] * 4)[:, top : top + height, left : left + width]
    return crop.flip(2) if random.integers(2) else crop


def seed_from_content(image: Tensor, *seeds: int) -> np.random.Generator:
    """Random numbers that follow from an image's pixels, and not from its name or place."""
    return np.random.default_rng([zlib.crc32(image.contiguous().numpy().data), *(seed % 2**64 for seed in seeds)])

"""Learning each class's pattern kernels from the frozen model's feature maps.

`learn_kernels` is a pure function. A class's kernels follow from its own maps, its number and the recipe,
whichever classes train beside it (up to rounding), so processes can share out the classes in any way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, threshold

from whyood.detectors.code.matching import correlate
from whyood.detectors.code.starts import Start, start_kernels

MapReader = Callable[[Tensor, int | None], Tensor]
"""Given row numbers and an epoch, the float32 maps (rows, channels, height, width), which last until the next call.
Only maps asked for with an epoch may be augmented."""

_WEIGHT_DECAY, _SMOOTHING, _EPSILON = 1e-5, 0.99, 1e-8
_OVERLAP = 1.0
_SAMPLE = 32  # images that a class's first kernels are chosen on
# Classes step together until their batches hold this many values, which a processor's cache still holds.
_VALUES_AT_ONCE = 1 << 21
# Smaller shares would lead to subnormal numbers, which many processors multiply slowly.
_NEGLIGIBLE = 1e-15


@dataclass(frozen=True)
class TrainingSettings:
    """The settings of `CODE` that training reads, and the seed."""

    patterns: int
    epochs: int
    batch: int
    rate: float
    unicity: float
    window: int
    validation: float
    start: Start
    seed: int


def compute_loss_and_gradient(found: Tensor, window: int, unicity: float) -> tuple[Tensor, Tensor]:
    """Each image's loss (N,), and its gradient in the correlations R (N, patterns, height, width).

    With P_i = softmax of R_i over positions, the loss is locality + unicity·overlap, where
    locality = −mean_i max (P_i summed over a window) and overlap = max(0, max Σ_i P_i − 1).
    """
    count, patterns, height, width = found.shape
    reach = window // 2 if window < max(height, width) else 0  # a window over the whole map has no gradient
    shares = threshold(found.flatten(2).softmax(2), _NEGLIGIBLE, 0)
    sums = avg_pool2d(shares.view_as(found), 2 * reach + 1, 1, reach, divisor_override=1)
    held, centres = sums.flatten(2).max(2, keepdim=True)
    total, crowded = shares.sum(1, keepdim=True).max(2, keepdim=True)
    loss = unicity * (total.view(count) - _OVERLAP).clamp_min(0) - held.mean((1, 2))

    rows = (torch.arange(height, device=shares.device) - centres // width).abs() <= reach
    columns = (torch.arange(width, device=shares.device) - centres % width).abs() <= reach
    slopes = (rows[..., None] & columns[..., None, :]).flatten(2).to(shares) / -patterns
    slopes.scatter_add_(2, crowded.expand_as(held), (unicity * (total > _OVERLAP).to(shares)).expand_as(held))
    slopes -= (slopes * shares).sum(2, keepdim=True)
    return loss, slopes.mul_(shares).view_as(found)


def learn_kernels(
    read: MapReader,
    members: dict[int, Tensor],
    recipe: TrainingSettings,
    advance: Callable[[int], None] = lambda images: None,
) -> Tensor:
    """Learn the kernels (classes, patterns, channels). `members` gives the rows of each class by its number.

    Memory holds a few dozen maps at a time. `advance` is told the number of images after each epoch.
    """
    example = read(next(iter(members.values()))[:1], None).clone()
    classes = [_Class(rows.numpy(), np.random.default_rng([recipe.seed % 2**64, n])) for n, rows in members.items()]
    kernels = example.new_empty((len(classes), recipe.patterns, example.shape[1]), device="cpu")
    for places in _group_classes(
        [len(rows) for rows in members.values()], recipe.batch, _VALUES_AT_ONCE // example.numel()
    ):
        kernels[places] = _train(read, [classes[place] for place in places], recipe, advance).cpu()
    return kernels


@dataclass
class _Class:
    rows: np.ndarray
    random: np.random.Generator
    held_out: np.ndarray = field(init=False)

    def hold_out(self, share: float) -> None:
        count = min(len(self.rows) - 1, math.ceil(share * len(self.rows)))
        self.held_out, self.rows = np.split(self.random.permutation(self.rows), [count])


def _group_classes(sizes: list[int], batch: int, room: int) -> Iterator[list[int]]:
    """Group the indices of classes that train together, the largest first, with about `room` images in a joint step."""
    group: list[int] = []
    images = 0
    for place in sorted(range(len(sizes)), key=lambda place: -sizes[place]):
        if group and images + min(batch, sizes[place]) > room:
            yield group
            group, images = [], 0
        group.append(place)
        images += min(batch, sizes[place])
    yield group


def _list_steps(orders: Sequence[np.ndarray], batch: int) -> Iterator[tuple[Tensor, list[int]]]:
    """The rows of each joint step, and how many are of each class. Larger classes come first, and go on longer."""
    for parts in zip_longest(*(np.array_split(order, math.ceil(len(order) / batch)) for order in orders)):
        present = [part for part in parts if part is not None]
        yield torch.from_numpy(np.concatenate(present)), [len(part) for part in present]


def _correlate_by_class(maps: Tensor, kernels: Tensor, counts: list[int]) -> Tensor:
    """Correlate each image with its own class's kernels alone."""
    own = kernels[: len(counts)].repeat_interleave(torch.tensor(counts, device=maps.device), 0, output_size=len(maps))
    return correlate(maps, own)


def _train(read: MapReader, group: list[_Class], recipe: TrainingSettings, advance: Callable[[int], None]) -> Tensor:
    """Train the kernels by RMSprop. Each class has its own batches and its own running mean of squares."""
    images, first = sum(len(member.rows) for member in group), []
    for member in group:
        member.hold_out(recipe.validation)
        sample = read(torch.from_numpy(member.rows[:_SAMPLE]), None)
        first.append(start_kernels(recipe.start, sample, recipe.patterns, member.random))
    kernels = torch.stack(first)
    squares = torch.zeros_like(kernels)
    best, lowest = kernels.clone(), kernels.new_full((len(group),), torch.inf)

    for epoch in range(recipe.epochs):
        for rows, counts in _list_steps([member.random.permutation(member.rows) for member in group], recipe.batch):
            maps = read(rows, epoch)
            _, slopes = compute_loss_and_gradient(
                _correlate_by_class(maps, kernels, counts), recipe.window, recipe.unicity
            )
            by_image = slopes.flatten(2) @ maps.flatten(2).mT
            gradient = torch.stack([part.mean(0) for part in by_image.split(counts)])
            moving, mean_square = kernels[: len(counts)], squares[: len(counts)]
            gradient.add_(moving, alpha=_WEIGHT_DECAY)
            mean_square.mul_(_SMOOTHING).addcmul_(gradient, gradient, value=1 - _SMOOTHING)
            moving.addcdiv_(gradient, mean_square.sqrt().add_(_EPSILON), value=-recipe.rate)
        if recipe.validation:
            losses = _measure_held_out_losses(read, group, kernels, recipe)
            best, lowest = torch.where((losses < lowest)[:, None, None], kernels, best), lowest.minimum(losses)
        advance(images)
    return best if recipe.validation else kernels


def _measure_held_out_losses(read: MapReader, group: list[_Class], kernels: Tensor, recipe: TrainingSettings) -> Tensor:
    totals = kernels.new_zeros(len(group))
    for rows, counts in _list_steps([member.held_out for member in group], recipe.batch):
        losses, _ = compute_loss_and_gradient(
            _correlate_by_class(read(rows, None), kernels, counts), recipe.window, recipe.unicity
        )
        totals[: len(counts)] += torch.stack([part.sum() for part in losses.split(counts)])
    return totals

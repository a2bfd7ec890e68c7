"""Learning the classes' patterns on a cluster: each worker is sent the maps of a few classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.code import readers
from whyood.detectors.code.training import TrainingSettings, learn_kernels
from whyood.extraction.remote import PackedNetwork
from whyood.models.network import Network
from whyood.signals.signals import Signals
from whyood.workers import Workers

_LEAST_IMAGES = 64  # a task, so that many small classes don't each make the trip


def learn_on_cluster(
    workers: Workers,
    signals: Signals,
    members: dict[int, Tensor],
    recipe: TrainingSettings,
    augmenting: Network | None,
    advance: Callable[[int], None],
) -> Tensor:
    """Learn the kernels as `learn_kernels` does, on the workers. With a network, it learns from augmented images."""
    sent = Signals(maps=signals.maps, pixels=signals.pixels if augmenting else None)
    sizes = [{number: len(members[number]) for number in group} for group in _group_classes(members)]
    tasks = ((sent[torch.cat([members[number] for number in group])], group) for group in sizes)
    work = _Learner(recipe, workers.device, PackedNetwork(augmenting, workers.device) if augmenting else None)
    kernels = []
    for group, learned in zip(sizes, workers.map(work, tasks, workers.device), strict=True):
        kernels.append(learned)
        advance(recipe.epochs * sum(group.values()))
    return torch.cat(kernels)


def _group_classes(members: dict[int, Tensor]) -> Iterator[list[int]]:
    group, images = [], 0
    for number, rows in members.items():
        group.append(number)
        if (images := images + len(rows)) >= _LEAST_IMAGES:
            yield group
            group, images = [], 0
    if group:
        yield group


@dataclass(frozen=True)
class _Learner:
    recipe: TrainingSettings
    device: str
    augmenting: PackedNetwork | None

    def __call__(self, task: tuple[Signals, dict[int, int]]) -> Tensor:
        signals, sizes = task
        members = dict(zip(sizes, torch.arange(len(signals)).split(list(sizes.values())), strict=True))
        network = self.augmenting.unpack() if self.augmenting else None
        with torch.no_grad():
            return learn_kernels(
                readers.make_reader(signals, self.device, network, self.recipe.seed), members, self.recipe
            )

"""Learning the classes' patterns on a cluster: each worker is sent the maps of a few classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from whyood.detectors.code import readers
from whyood.detectors.code.training import Recipe, learn_kernels
from whyood.extraction.remote import PackedNetwork
from whyood.models.network import Network
from whyood.signals.signals import Signals
from whyood.workers import Workers

_LEAST_IMAGES = 64  # a task, so that many small classes don't each make the trip


def learn_shared(
    workers: Workers,
    signals: Signals,
    members: dict[int, Tensor],
    recipe: Recipe,
    augmenting: Network | None,
    advance: Callable[[int], None],
) -> Tensor:
    """What `learn_kernels` gives. With a network, it learns from augmented images."""
    sent = Signals(maps=signals.maps, pixels=signals.pixels if augmenting else None)
    sizes = [{number: len(members[number]) for number in team} for team in _teams(members)]
    tasks = ((sent[torch.cat([members[number] for number in team])], team) for team in sizes)
    work = _Learner(recipe, workers.device, PackedNetwork(augmenting, workers.device) if augmenting else None)
    kernels = []
    for team, learned in zip(sizes, workers.map(work, tasks, workers.device), strict=True):
        kernels.append(learned)
        advance(recipe.epochs * sum(team.values()))
    return torch.cat(kernels)


def _teams(members: dict[int, Tensor]) -> Iterator[list[int]]:
    team, images = [], 0
    for number, rows in members.items():
        team.append(number)
        if (images := images + len(rows)) >= _LEAST_IMAGES:
            yield team
            team, images = [], 0
    if team:
        yield team


@dataclass(frozen=True)
class _Learner:
    recipe: Recipe
    device: str
    augmenting: PackedNetwork | None

    def __call__(self, task: tuple[Signals, dict[int, int]]) -> Tensor:
        signals, sizes = task
        members = dict(zip(sizes, torch.arange(len(signals)).split(list(sizes.values())), strict=True))
        network = self.augmenting.network if self.augmenting else None
        with torch.no_grad():
            return learn_kernels(readers.of(signals, self.device, network, self.recipe.seed), members, self.recipe)

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.detectors.code.toys import planted
from whyood.detectors.code import training
from whyood.detectors.code.readers import jitter_image, make_store_reader
from whyood.detectors.code.starts import start_kernels
from whyood.detectors.code.training import TrainingSettings, compute_loss_and_gradient, learn_kernels

RECIPE = TrainingSettings(
    patterns=2, epochs=3, batch=4, rate=5e-4, unicity=1.0, window=3, validation=0.0, start="random", seed=0
)


def members(labels, numbers=None):
    return {number: (labels == number).nonzero()[:, 0] for number in numbers or labels.unique().tolist()}


def papers_loss(correlations, window, unicity):
    shares = correlations.flatten(2).softmax(2).view_as(correlations)
    ones = shares.new_ones(1, 1, window, window)
    boxes = torch.conv2d(shares.flatten(0, 1)[:, None], ones, padding=window // 2).view_as(shares)
    return -boxes.amax((2, 3)).mean(1) + unicity * (shares.sum(1).amax((1, 2)) - 1).relu()


def test_loss_by_hand():
    shares = torch.zeros(1, 2, 4, 4)
    shares[0, 0, 0, 0], shares[0, 0, 2, 2], shares[0, 0, 3, 3] = 0.6, 0.3, 0.1  # a window holds 0.9
    shares[0, 1, 0, 0], shares[0, 1, 0, 3] = 0.7, 0.3  # a window holds 0.7, and cell 0 has 1.3 in all
    assert compute_loss_and_gradient(shares.log(), 3, 2.0)[0].item() == pytest.approx(-0.8 + 2 * 0.3)
    assert compute_loss_and_gradient(shares.log(), 1, 0.0)[0].item() == pytest.approx(-0.65)


@given(st.integers(0, 999), st.integers(2, 5), st.integers(6, 8), st.integers(6, 8), st.sampled_from([1, 3]))
def test_gradient_is_that_of_the_papers_loss(seed, patterns, height, width, window):
    random = torch.Generator().manual_seed(seed)
    common = 3 * torch.randn(3, 1, height, width, generator=random)  # so that patterns crowd one cell
    correlations = (common + torch.randn(3, patterns, height, width, generator=random)).double().requires_grad_()
    expected = papers_loss(correlations, window, 0.7)
    loss, gradient = compute_loss_and_gradient(correlations.detach(), window, 0.7)
    torch.testing.assert_close(loss, expected.detach(), atol=1e-6, rtol=0)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.sum(), correlations)[0], atol=1e-6, rtol=0)


def test_a_window_over_the_whole_map_shrinks_to_one_cell():
    correlations = torch.randn(2, 2, 3, 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(
        compute_loss_and_gradient(correlations, 3, 0)[1], compute_loss_and_gradient(correlations, 1, 0)[1]
    )


def test_training_is_torchs_rmsprop_on_the_papers_loss():
    maps = torch.randn(6, 24, 5, 5, generator=torch.Generator().manual_seed(0)) * 4
    recipe = replace(RECIPE, batch=6, epochs=12)
    first = learn_kernels(make_store_reader(maps), {7: torch.arange(6)}, replace(recipe, rate=0.0))[0].numpy()
    kernels = torch.tensor(first, dtype=torch.float32, requires_grad=True)
    optimiser = torch.optim.RMSprop([kernels], lr=5e-4, weight_decay=1e-5)
    for _ in range(recipe.epochs):
        optimiser.zero_grad()
        papers_loss(torch.conv2d(maps, kernels[..., None, None]), 3, 1).mean().backward()
        optimiser.step()
    learned = learn_kernels(make_store_reader(maps), {7: torch.arange(6)}, recipe)[0]
    torch.testing.assert_close(learned, kernels.detach(), atol=1e-5, rtol=0)
    assert np.abs(learned.numpy() - first).max() > 0.01


def test_kernels_find_the_planted_parts():
    maps, labels, cells = planted([40, 40, 40])
    kernels = learn_kernels(
        make_store_reader(maps), members(labels), replace(RECIPE, epochs=20, rate=5e-3, start="parts")
    )
    found = (kernels[labels] @ maps.flatten(2)).argmax(2)
    assert (found.sort().values == cells.sort().values).float().mean() > 0.95


def started(maps, patterns):
    return start_kernels("parts", maps, patterns, np.random.default_rng(0))


def test_parts_are_those_that_recur_each_taken_once():
    maps, _, _ = planted([20], parts=3)
    maps[:4, 10] = 100 * torch.eye(5)  # strong, but in few images
    assert sorted(started(maps, 3).argmax(1).tolist()) == [0, 1, 2]
    for poor in (maps[:1], torch.zeros(2, 8, 3, 3)):
        kernels = started(poor, 4)
        assert kernels.isfinite().all() and len(kernels.unique(dim=0)) == 4


@pytest.mark.parametrize(("validation", "start"), [(0, "random"), (0.3, "parts")])
def test_a_class_learns_the_same_beside_any_others(monkeypatch, validation, start):
    maps, labels, _ = planted([9, 2, 30, 17, 5], channels=37)
    recipe = replace(RECIPE, patterns=3, validation=validation, start=start)
    together = learn_kernels(make_store_reader(maps), members(labels), recipe)
    for number in range(5):
        own = maps[labels == number]
        alone = learn_kernels(make_store_reader(own), {number: torch.arange(len(own))}, recipe)
        torch.testing.assert_close(alone[0], together[number])
    monkeypatch.setattr(training, "_VALUES_AT_ONCE", 8 * maps[0].numel())
    torch.testing.assert_close(
        learn_kernels(make_store_reader(maps), members(labels, [4, 1, 3]), recipe), together[[4, 1, 3]]
    )


def test_memory_holds_one_batch_and_each_image_is_read_once_an_epoch(monkeypatch):
    maps, labels, _ = planted([50, 11, 3, 3, 3, 3, 3])
    monkeypatch.setattr(training, "_VALUES_AT_ONCE", 10 * maps[0].numel())
    reads = []

    def read(rows, epoch):
        reads.extend([] if epoch is None else [rows])
        return maps[rows]

    learn_kernels(read, members(labels), RECIPE)
    assert 4 < max(map(len, reads)) <= 10
    assert torch.cat(reads).bincount().tolist() == [RECIPE.epochs] * len(maps)


def test_validation_keeps_the_best_epoch_and_never_trains_on_its_images():
    maps = torch.randn(12, 64, 5, 5, generator=torch.Generator().manual_seed(1)) * 3
    seen = {True: set(), False: set()}

    def read(rows, epoch):
        seen[epoch is None].update(rows.tolist() if len(rows) not in (1, 9) else ())
        return maps[rows]

    recipe = replace(RECIPE, validation=0.25, rate=0.02)
    kept = [learn_kernels(read, {0: torch.arange(12)}, replace(recipe, epochs=n))[0] for n in range(1, 9)]
    assert len(seen[True]) == 3 and len(seen[False]) == 9 and not seen[True] & seen[False]
    held = maps[sorted(seen[True])]
    losses = [papers_loss(torch.conv2d(held, kernels[..., None, None]), 3, 1).sum().item() for kernels in kept]
    assert losses == sorted(losses, reverse=True) and 1 < len(set(losses)) < len(losses)


def test_jitter_is_a_flip_and_a_shift_of_up_to_four_pixels():
    image = torch.zeros(1, 21, 31, dtype=torch.uint8)
    image[0, 10, 6] = 255
    random = np.random.default_rng(0)
    places = {tuple(jitter_image(image, random)[0].nonzero()[0].tolist()) for _ in range(2000)}
    assert places == {(y, x) for y in range(6, 15) for x in (*range(2, 11), *range(20, 29))}

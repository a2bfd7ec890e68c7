import math

import numpy as np
import pytest
import torch

from tests.detectors.auto.examples import GRID, features, maps, noise, signals
from whyood.detectors import Context, Signals, Store
from whyood.detectors.auto import Auto
from whyood.detectors.auto.confidence import measure_doubt
from whyood.detectors.auto.isolation import score_isolation
from whyood.detectors.auto.settings import AutoSettings
from whyood.detectors.auto.votes import Votes, apply_kernel, compute_squared_distances
from whyood.detectors.auto.whole import UNLIKE, WholeImage
from whyood.errors import UnsuitedError
from whyood.evaluation.metrics import auroc

LABELS = torch.arange(240) % 3


def test_votes_of_two_images_by_hand():
    near = math.exp(-1)
    votes = Votes(torch.tensor([[0, 0.4], [0.4, 0]]), torch.tensor([0, 1]), torch.tensor([0, 1]))
    assert votes.weights[0].tolist() == pytest.approx([1.3 / (1.69 - near**2), -near / (1.69 - near**2)])
    assert votes.left_out[0].tolist() == pytest.approx([0, near / 1.3], abs=1e-6)


def test_left_out_votes_are_those_of_a_fit_without_the_group():
    rows, classes = noise(30, 5) / 3, torch.arange(30) % 3
    groups = torch.tensor([7, 7, 7, 2, 2, 9, 7, *range(10, 31), 4, 4])
    distances = compute_squared_distances(rows, rows)
    votes, new = Votes(distances, classes, groups), apply_kernel(compute_squared_distances(rows[:3] + 0.1, rows))
    for group in (7, 2, 9, 4):
        rest = groups != group
        weights = Votes(distances[rest][:, rest], classes[rest], groups[rest]).weights
        assert votes.left_out[~rest] == pytest.approx(apply_kernel(distances[~rest][:, rest]) @ weights, abs=1e-4)
        assert votes.predict_without(new, ~rest.expand(3, -1)) == pytest.approx(new[:, rest] @ weights, abs=1e-4)


def test_reasons_tell_between_classes_from_far_away():
    labels = LABELS * 2  # with gaps
    fitted = Auto(local=False).fit(Signals(features(LABELS), labels=labels), Context(classes=tuple("a-b-c")))
    new = Signals(torch.cat([features([0], 0.08) * 1.2 + features([2], 0.08, seed=1), features([9])]))
    assert fitted.reasons(new) == ["between the known classes a and c", UNLIKE]


def test_clusters_stand_in_for_labels_only_where_they_are_plain():
    kinds, blob = (WholeImage(layout=False).fit(features=features(c)) for c in (LABELS, [0] * 240))
    assert (len(kinds.weights_), len(blob.weights_)) == (3, 1)
    between = Signals(features([0], 0.08) + features([2], 0.08, seed=1))
    assert kinds.reasons(between) == ["between two kinds of normal image"]


def test_layout_is_used_where_it_tells_the_classes_apart_better():
    def shapes(classes, seed):
        inner = maps(len(classes), seed)
        for image, number in zip(inner, classes, strict=True):
            image[1, :, number * GRID // 4 : number * GRID // 4 + 2] += 2
        return inner

    fitted = Auto().fit(signals(features([0] * 240), shapes(LABELS, 0), labels=LABELS))
    normal, unusual = (signals(features([0] * 30, seed=1), shapes(c, 1)) for c in (LABELS[:30], [3] * 30))
    assert auroc(fitted.score(normal), fitted.score(unusual)) > 0.99
    assert WholeImage().fit(signals(features(LABELS), shapes(LABELS, 0), labels=LABELS)).layout_ == 0


def test_frames_of_one_group_do_not_vouch_for_each_other():
    shots = features([0] * 30).repeat_interleave(6, 0) + 0.002 * noise(180, 48)
    fresh = features([0] * 100, seed=5)
    grouped = Auto(local=False).fit(Signals(shots, groups=torch.arange(180) // 6))
    assert (
        abs(np.median(grouped.score(features=fresh))) < 1 < np.median(Auto().fit(features=shots).score(features=fresh))
    )


def test_a_few_foreign_images_do_not_become_a_kind():
    rows = torch.cat([features([0] * 380), features([1] * 20, 0.05)])
    assert len(WholeImage(layout=False).fit(features=rows).weights_) == 1


@pytest.mark.parametrize("labelled", [False, True])
def test_isolation_finds_a_tight_foreign_clump_among_classes(labelled):
    rows = torch.cat([features(LABELS), features([9] * 12, 0.01)])
    scores = score_isolation(Store(Signals(rows, labels=torch.arange(252) % 3 if labelled else None)))
    assert scores[240:].min() > scores[:240].max()


def test_logits_count_and_are_then_required():
    logits = 5 * torch.eye(3)[LABELS] + 0.3 * noise(240, 3)
    fitted = Auto().fit(features=features(LABELS), logits=logits)
    new = Signals(features([0]).repeat(2, 1), torch.tensor([[5.0, 0, 0], [0.5, 0, 0]]))
    sure, unsure = fitted.score(new)
    assert unsure > sure + 3
    assert fitted.reasons(new)[1] == "the model is less sure of it than of normal images"
    with pytest.raises(UnsuitedError, match="needs logits"):
        fitted.score(features=new.features)


def test_logits_lead_where_the_images_cover_few_of_many_classes():
    logits = 5 * torch.eye(200)[:100] + 0.3 * noise(100, 200)
    fitted = Auto().fit(features=features([0] * 100), logits=logits)
    far_but_sure, near_but_unsure = fitted.score(
        features=features([9, 0], seed=1), logits=logits[:2] * torch.tensor([[1], [0.7]])
    )
    assert near_but_unsure > far_but_sure


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("classes", [1, 2, 10])
def test_few_images(count, classes):
    labels = torch.arange(count) % classes
    scores = (
        Auto()
        .fit(signals(features(labels), labels=labels))
        .score(signals(features([0, 20], seed=1), maps(1, seed=99).repeat(2, 1, 1, 1)))
    )
    assert np.isfinite(scores).all() and scores[1] > scores[0]


def test_a_large_set_is_capped_and_keeps_its_rare_class(monkeypatch):
    monkeypatch.setattr(WholeImage, "constants", AutoSettings(most_voters=200, most_rows=500))
    labels = torch.cat([torch.arange(50_000) % 2, torch.full((40,), 2)])
    fitted = WholeImage(layout=False).fit(features=features(labels), labels=labels)
    assert (fitted.bank_.shape, fitted.weights_.shape) == ((500, 48), (3, 200))
    rare, unknown = (fitted.score(features=features([number] * 50, seed=1)) for number in (2, 3))
    assert auroc(rare, unknown) > 0.99


def test_the_order_of_the_normal_images_does_not_matter():
    train, new = signals(features(LABELS), digests=torch.arange(240) * 7919 % 1009), signals(features([0, 9], seed=1))
    scores = [Auto().fit(train[rows]).score(new) for rows in (torch.arange(240), torch.arange(240).flip(0))]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_doubt_by_hand():
    found = measure_doubt(torch.tensor([[4.0, 5]]), torch.tensor([[6.0, 0, 0]]), torch.tensor([1.0, 1]))
    assert found.tolist() == [pytest.approx([-4, -0.8, -9])]


def test_an_image_far_from_all_normal_ones_is_unusual_however_sure_the_classifier_is():
    logits = 5 * torch.eye(3)[LABELS] + 0.3 * noise(240, 3)
    fitted = Auto().fit(features=features(LABELS, 0.03).abs(), logits=logits)
    far = Signals(3 * features([9], 0.03).abs(), torch.tensor([[20.0, 0, 0]]))
    assert fitted.score(far)[0] > 3 and fitted.reasons(far) == [UNLIKE]


@pytest.mark.parametrize(("count", "is_relative"), [(45, True), (61, False)])
def test_in_a_small_set_distances_are_multiples_of_the_neighbours_own(count, is_relative):
    normal, new = (torch.nn.functional.normalize(features([0] * size, 0.3, seed=size)) for size in (count, 100))
    own = torch.cdist(normal, normal).square().sort().values[:, 1:11].mean(1)
    nearest, rows = torch.cdist(new, normal).square().topk(10, largest=False)
    scores = WholeImage(layout=False).fit(features=normal).score(features=new)
    assert (np.corrcoef(scores, nearest.mean(1) / own[rows].mean(1))[0, 1] > 0.995) == is_relative

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from tests.detectors.code.toys import by_hand, opened, planted, with_peaks
from whyood.detectors import CODE, Context, Need, Signals
from whyood.detectors.code import references, saliency
from whyood.detectors.code.pictures import encode_picture
from whyood.detectors.contract.fixture import make_fixture
from whyood.images import make_thumbnail
from whyood.models.network import Network
from whyood.models.preprocess import Preprocess

ANIMALS = Context(classes=("cat", "dog", "owl"))


@pytest.fixture(scope="module")
def world():
    found = make_fixture(CODE())
    return replace(found, train=found.train[:50])


def cell_network(*last):
    """Each cell of the 4 x 4 map sees its own 8 x 8 pixels."""
    torch.manual_seed(0)
    body = nn.Conv2d(3, 6, 8, stride=8), nn.Tanh(), *last, nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Network(nn.Sequential(*body), Preprocess((32, 32)))


def noise_images(count):
    return torch.randint(256, (count, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("peaks", "shares", "expected"),
    [
        ([4, 4, 4, 4], [98, 1, 1], "cat, and shows none of the 2 patterns of that class"),
        ([4, 4, 8.2, 8.4], [1, 1, 98], "owl, and lacks 1 of the 2 patterns of that class"),
        ([9, 9, 4, 4], [98, 1, 1], "cat, and shows the 2 patterns of that class more weakly than usual"),
        ([12, 10, 4, 4], [98, 1, 1], "cat, and shows the 2 patterns of that class as strongly as usual"),
        ([12, 12, 4, 4], [1, 98, 1], "dog, and that class had too few normal images to learn patterns from"),
        ([10, 10, 4, 4], [55, 1, 44], "cat, but partly for owl, and shows none of the 2 patterns of the latter"),
        ([10, 10, 4, 4], [55, 44, 1], "cat, but partly for dog, and the latter had too few normal images to learn"),
    ],
)
def test_reasons_name_what_costs_the_confidence(peaks, shares, expected):
    (found,) = by_hand(ANIMALS).reasons(Signals(maps=with_peaks(peaks), logits=torch.tensor([shares]).log()))
    assert found.startswith(f"it is taken for {expected}")


def test_the_top_class_variant_blames_no_other_class():
    signals = Signals(maps=with_peaks([9, 9, 4, 4]), logits=torch.tensor([[55, 1, 44]]).log())
    assert "owl" not in by_hand(ANIMALS, top_class=True).reasons(signals)[0]


def test_one_class_is_not_named():
    maps, _, _ = planted([30, 1])
    detector = CODE(patterns=1, rate=5e-3).fit(maps=maps[:30])
    assert detector.reasons(Signals(maps=maps[30:] / 100)) == ["it lacks the pattern of the normal images"]
    assert detector.describe().classes[0].label is None


def test_findings_by_hand():
    arrays = {"maps": with_peaks([4, 4, 8, 12]), "logits": [[0, 0, 1]]}
    evidence = by_hand(ANIMALS).explain(**arrays)
    missing, present = evidence.findings
    assert (evidence.label, missing.present, missing.mask, present.present) == ("owl", False, None, True)
    assert (missing.confidence, present.confidence) == pytest.approx((0.2689414, 0.7310586))
    assert (missing.cell, present.cell) == ((1, 0), (1, 1))
    assert opened(present.mask)[40:, 40:].all() and not opened(present.mask)[:24].any()
    assert by_hand(threshold=0.25).explain(**arrays).findings[0].present
    assert by_hand().explain(maps=arrays["maps"], logits=[[0, 1, 0]]).findings == []


@pytest.mark.parametrize("rule", ["typical", "strongest"])
def test_the_reference_rule(rule):
    maps, labels, _ = planted([7, 20])
    detector = CODE(reference=rule, epochs=1).fit(maps=maps, labels=labels)
    peaks = (detector.kernels_[1] @ maps[7:].flatten(2)).amax(2)
    rows = 7 + ((peaks - peaks.mean(0)).abs().argmin(0) if rule == "typical" else peaks.argmax(0))
    assert [p.reference.name for p in detector.describe().classes[0].patterns] == [f"row {row}" for row in rows]


def test_smoothgrad_of_a_linear_model_is_its_blurred_weights():
    first = nn.Conv2d(3, 2, 8, stride=8)
    with torch.no_grad():
        first.weight[0], first.weight[1] = 1, torch.tensor([-3.0, 0, 6]).view(3, 1, 1)
    network = Network(nn.Sequential(first, nn.AdaptiveAvgPool2d(1), nn.Flatten()), Preprocess((32, 32)))
    heat = saliency.compute_smoothgrad(network, noise_images(1)[0], torch.eye(2), torch.tensor([6, 9]), 3, 0)
    assert (heat[0, 12, 20], heat[1, 20, 12], heat[0, 20, 12]) == pytest.approx((1, 3, 0), abs=1e-5)
    expected = np.zeros((32, 32), bool)
    expected[8:16, 16:24] = True
    assert np.array_equal(saliency.find_region(heat[0]), expected)


def test_smoothgrad_follows_content_and_seed_under_any_mode():
    network, images, kernels, cells = cell_network(), noise_images(2), torch.eye(6)[:2], torch.tensor([0, 5])
    first = saliency.compute_smoothgrad(network, images[1], kernels, cells, 4, 0)
    with torch.inference_mode():
        alone = saliency.compute_smoothgrad(network, images[1].clone(), kernels[1:].clone(), cells[1:], 4, 0)
    assert np.array_equal(alone[0], first[1])
    for samples, seed in ((4, 1), (5, 0)):
        assert not np.allclose(saliency.compute_smoothgrad(network, images[1], kernels, cells, samples, seed), first)


@given(st.integers(0, 999))
def test_otsu_leaves_the_least_variance_within(seed):
    values = np.random.default_rng(seed).integers(0, 12, 60).astype(float) ** 1.5

    def within(threshold):
        return sum(part.var() * part.size for part in (values[values > threshold], values[values <= threshold]))

    assert within(saliency.find_otsu_threshold(values)) <= 1.01 * min(map(within, np.unique(values)[:-1]))


def test_a_region_is_the_largest_hot_part():
    heat = np.zeros((6, 6))
    assert not saliency.find_region(heat).any()
    heat[0, 0], heat[3:5, 3:5] = 1.2, 1
    assert np.array_equal(saliency.find_region(heat), heat == 1)


def test_masks_lie_on_the_cell_that_matched():
    network = cell_network()
    signals = network.run(noise_images(20), Need.MAPS | Need.PIXELS)
    detector = CODE(threshold=0.01).fit(signals, Context(network=network))
    for finding in detector.explain(signals[3:4]).findings:
        mask = opened(finding.mask)
        assert mask.shape == (32, 32) and tuple(np.argwhere(mask).mean(0) // 8) == finding.cell
        reference = finding.pattern.reference
        row = int(reference.name.split()[1])
        assert (
            np.corrcoef(opened(reference.picture).mean(2).flat, signals.pixels[row].float().mean(0).flatten())[0, 1]
            > 0.8
        )


def test_a_model_without_gradients_gets_coarse_masks():
    class Detach(nn.Module):
        def forward(self, maps):
            return maps.detach()

    network = cell_network(Detach())
    signals = network.run(noise_images(20), Need.MAPS | Need.PIXELS)
    findings = CODE(threshold=0.01).fit(signals, Context(network=network)).explain(signals[:1]).findings
    assert all(opened(finding.mask).any() and not finding.pattern.reference.traced for finding in findings)


@pytest.mark.parametrize("traced", [0, 8, 64])
def test_explanations_survive_saving(world, tmp_path, traced):
    fitted = CODE(traced=traced, epochs=2).fit(world.train, world.context)
    fitted.save(tmp_path / "code")
    loaded = CODE.load(tmp_path / "code", world.context.network)
    for row in range(4):
        assert loaded.explain(world.normal[[row]]) == fitted.explain(world.normal[[row]])
    gallery = CODE.load(tmp_path / "code").describe()  # without the model
    assert gallery == fitted.describe() == loaded.describe()
    assert sum(pattern.reference.traced for entry in gallery.classes for pattern in entry.patterns) == min(traced, 16)


def test_smoothgrad_runs_only_for_what_is_shown(world, monkeypatch):
    calls, smoothgrad = [], saliency.compute_smoothgrad
    monkeypatch.setattr(saliency, "compute_smoothgrad", lambda *arguments: calls.append(1) or smoothgrad(*arguments))
    fitted = CODE(epochs=2, threshold=0.01).fit(world.train, world.context)
    fitted.score(world.normal), fitted.reasons(world.normal)
    CODE(epochs=2, samples=0).fit(world.train, world.context).explain(world.normal[:1])
    assert not calls
    fitted.explain(world.normal[:1]), fitted.explain(world.normal[:1])
    assert len(calls) == 4 + 2


def test_no_picture_is_kept_where_none_may_be(world, tmp_path):
    fitted = CODE(epochs=2, threshold=0.01).fit(world.train, replace(world.context, keep_images=False))
    fitted.save(tmp_path / "code")
    assert b"JFIF" not in (tmp_path / "code").read_bytes() and b"PNG" not in (tmp_path / "code").read_bytes()
    finding = fitted.explain(world.normal[:1]).findings[0]
    assert finding.mask and finding.pattern.reference.picture is finding.pattern.reference.mask is None


def test_pictures_shrink_as_patterns_grow_many(monkeypatch):
    monkeypatch.setattr(references, "_PIXELS", 8 * 100 * 100)
    for sizes, side in (([2], 141), ([2, 2], 100)):
        maps, labels, _ = planted(sizes)
        pixels = torch.zeros(len(maps), 3, 300, 300, dtype=torch.uint8)
        gallery = CODE().fit(maps=maps, labels=labels, pixels=pixels).describe()
        assert opened(gallery.classes[0].patterns[0].reference.picture).shape == (side, side, 3)


@pytest.mark.parametrize(("resize", "shape"), [(None, (32, 64)), ((40, 40), (32, 64)), (40, (32, 32))])
def test_a_squeezed_input_is_shown_in_the_scenes_proportions(resize, shape):
    one = Signals(pixels=noise_images(1), thumbnails=[make_thumbnail(Image.new("RGB", (600, 300)))])
    assert opened(encode_picture(one, Preprocess((32, 32), resize), 224)).shape[:2] == shape

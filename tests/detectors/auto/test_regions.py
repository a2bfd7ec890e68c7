import numpy as np
import pytest
import torch
from PIL import Image

from tests.detectors.auto.examples import features, maps, noise, signals
from tests.support import data
from tests.support.defects import with_defect
from whyood import Monitor
from whyood.detectors import create_detector
from whyood.detectors.auto import Auto
from whyood.detectors.auto.whole import UNLIKE
from whyood.detectors.patch import Patch, Region
from whyood.detectors.patch.tap import pack_patches, unpack_patches
from whyood.detectors.patch.uniformity import measure_uniformity
from whyood.errors import UsageError
from whyood.images import decode
from whyood.models.preprocess import IMAGENET
from whyood.report.views.region import draw
from whyood.results.regions import find_covered_box


def spotted(strength=2.0):
    inner = maps(1, seed=3)
    inner[0, 5, 1, 7] += strength
    return inner


@pytest.fixture(scope="module")
def alike():
    return Auto().fit(signals(features([0] * 100, 0.05)))


def test_packing_is_small_and_keeps_directions():
    wide = noise(2, 384, 32, 32)
    packed = pack_patches(wide)
    assert (packed.shape, packed.dtype) == ((2, 16, 16, 128), torch.int8)
    assert (pack_patches(wide * 1024) == packed).all()
    narrow = noise(1, 20, 3, 5)
    torch.testing.assert_close(
        unpack_patches(pack_patches(narrow)), (narrow / narrow.norm(dim=1)).permute(0, 2, 3, 1), atol=5e-3, rtol=0
    )


def test_the_projection_never_changes():
    """Saved monitors and cached patches depend on it. Its first row is the first random column, scaled."""
    column = torch.from_numpy(np.random.RandomState(0).standard_normal((384, 128))[:, 0]).float()
    assert column[0] == pytest.approx(1.764052)
    assert pack_patches(column.view(1, 384, 1, 1)).flatten().tolist() == [127] + [0] * 127


def test_narrowness_by_hand():
    def pair(distance):
        return torch.tensor([[1, 0], [1 - distance, (1 - (1 - distance) ** 2) ** 0.5]])

    assert [measure_uniformity(pair(d), None, None) for d in (0.1, 0.4, 0.9)] == pytest.approx([1, 0.5, 0], abs=1e-4)
    assert measure_uniformity(torch.cat([pair(0.1), -pair(0.1)]), torch.tensor([0, 0, 1, 1]), None) == 1


def test_a_spot_is_named_and_mapped(alike):
    new = signals(features([0], 0.05, seed=1), spotted())
    region = alike.explain(new)
    assert alike.reasons(new) == ["one unusual region, at the top right"]
    assert region.peak == (1, 7) and region.decisive and region.heat.max() > 1


def test_a_spot_is_only_context_where_the_whole_image_leads(alike):
    new = signals(features([9], 0.05), spotted(0.8))
    assert alike.reasons(new) == [UNLIKE] and not alike.explain(new).decisive


def test_a_frame_that_is_strange_all_over_is_not_one_region(alike):
    assert alike.reasons(signals(features([0], 0.05, seed=1), maps(1).roll(1, 1))) == [UNLIKE]


def test_regions_weigh_less_among_varied_images(alike):
    varied = Auto().fit(signals(features([0] * 100, 0.3)))
    lifts = []
    for fitted, spread in ((alike, 0.05), (varied, 0.3)):
        plain, marked = (fitted.score(signals(features([0], spread, seed=1), spotted(s)))[0] for s in (0, 0.6))
        lifts.append(marked - plain)
    assert lifts[0] > max(1, 5 * lifts[1])


def test_patch_alone_on_layers_of_two_sizes():
    def layers(inner):
        return [inner, torch.nn.functional.avg_pool2d(inner, 3)]

    new = torch.cat([maps(20, seed=1), spotted()])
    scores = [Patch(**kept).fit(layers=layers(maps(60))).score(layers=layers(new)) for kept in ({}, {"prototypes": 2})]
    assert scores[0].argmax() == scores[1].argmax() == 20 and not np.allclose(*scores)


@pytest.mark.parametrize("spec", ["patch:prototypes=0", "patch:detail=2"])
def test_bad_settings(spec):
    with pytest.raises(UsageError, match="must be"):
        create_detector(spec)


def test_the_view_colours_the_peak_within_a_centre_crop():
    heat, picture = np.zeros((4, 4), np.float32), Image.new("RGB", (400, 200))
    heat[0, 3] = 2
    region = Region(heat, IMAGENET)
    assert find_covered_box(region, picture.size) == (0.28125, 0.0625, 0.71875, 0.9375)
    (section,) = draw(region, picture)
    shown = np.asarray(section.rows[0].tiles[0].image).astype(int)
    rows, columns = np.nonzero(shown[..., 0] - shown[..., 2] > 60)
    assert (rows.mean() / 200, columns.mean() / 400) == pytest.approx((0.17, 0.66), abs=0.03)
    assert "at the top right" in section.text and not draw(region, None)[0].rows


@pytest.mark.download
def test_a_smear_on_a_real_tile(data_root):
    tiles = [decode(sample.data).image for sample in data.images("magnetic_tile/train.parquet", most=101)]
    smeared, mask = with_defect(tiles.pop(), "smear", np.random.default_rng(0))
    explanation = Monitor(false_alarm=0.1).fit(tiles).explain(smeared)
    assert explanation.is_ood and explanation.reason.startswith("one unusual region")
    region = explanation.findings[0].evidence
    peak = (np.array(region.peak) + 0.5) / region.heat.shape
    assert np.abs(np.argwhere(mask) / mask.shape - peak).max(1).min() < 1 / 16

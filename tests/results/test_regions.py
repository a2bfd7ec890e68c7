import numpy as np
import pytest
from scipy import ndimage

from whyood.detectors.patch import Region
from whyood.images.roi import Roi
from whyood.models.preprocess import IMAGENET
from whyood.results.region_files import name_masks
from whyood.results.regions import draw_mask, outline_regions, place_heat


def make_heat():
    heat = np.zeros((40, 40), np.float32)
    heat[4:8, 30:36], heat[20:22, 2:6], heat[34:38, 20:24] = 1.5, 4, 0.9
    return heat


def list_boxes(*arguments):
    return [list(box.values()) for box in outline_regions(*arguments)["boxes"]]


def test_each_peak_above_1_gets_a_box_in_source_pixels():
    assert list_boxes(Region(make_heat()), (40, 40)) == [[2, 20, 4, 2, 8, 4], [30, 4, 6, 4, 24, 1.5]]
    strong, weak = list_boxes(Region(make_heat()), (4000, 2000))
    assert strong[:4] == pytest.approx([200, 1000, 400, 100], abs=12)
    assert weak[:4] == pytest.approx([3000, 200, 600, 200], abs=12)


def test_below_1_only_the_highest_peak_does_and_no_heat_gets_none():
    assert [box[:4] for box in list_boxes(Region(make_heat() / 5), (40, 40))] == [[2, 20, 4, 2]]
    assert list_boxes(Region(np.zeros((4, 4))), (40, 40)) == []


def test_boxes_allow_for_an_roi_and_a_crop():
    roi = Roi.parse("100,50,40,40").fit_frames([(300, 200)])
    assert list_boxes(Region(make_heat()), (300, 200), roi)[0][:4] == [102, 70, 4, 2]
    assert np.argwhere(place_heat(Region(make_heat()), (300, 200), roi) == 4)[0].tolist() == [70, 102]
    # The crop keeps 224 x 224 from (144, 16).
    assert list_boxes(Region(make_heat(), IMAGENET), (512, 256))[0][:2] == pytest.approx([155, 128], abs=1)


def test_boxes_and_areas_are_exactly_those_of_the_mask():
    random = np.random.default_rng(0)
    for size in random.integers(3, 900, (25, 2)).tolist():
        outline = outline_regions(Region(random.exponential(0.3, random.integers(2, 20, 2))), size)
        mask = draw_mask(outline, size)
        labels, _ = ndimage.label(mask)
        expected = [
            [x.start, y.start, x.stop - x.start, y.stop - y.start, (labels == number).sum()]
            for number, (y, x) in enumerate(ndimage.find_objects(labels), 1)
        ]
        assert sorted(list(box.values())[:5] for box in outline["boxes"]) == sorted(expected) != []


def test_each_mask_has_a_name_of_its_own_inside_the_folder(tmp_path):
    paths = ["set/a/1.jpg", "set/b/1.jpg", "set/a/1.png", "set/A/1.tif", "set/../../up.jpg", "set/x?:y.jpg"]
    names = [file.relative_to(tmp_path).as_posix() for file in name_masks(tmp_path, paths)]
    assert names == ["a/1.png", "b/1.png", "a/1-2.png", "A/1-3.png", "_/_/up.png", "x__y.png"]

import numpy as np
import pytest
from PIL import Image

from whyood import ImageError, UsageError
from whyood.images import Picture
from whyood.images.roi import Roi


def make_mask(on=255):
    mask = np.zeros((60, 100), np.uint8)
    mask[10:50, 20:60] = on
    mask[10:30, 20:40] = 0
    return mask


@pytest.mark.parametrize(
    "spec",
    [
        "10,20,30,40",
        " 10, 20, 30, 40 ",
        "10 20 30 40",
        "10;20;30;40",
        "(10, 20, 30, 40)",
        (10, 20, 30, 40),
        [10.0, 20, 30, 40],
    ],
)
def test_a_rectangle_as_people_type_it(spec):
    assert Roi.parse(spec).bounds == (10, 20, 40, 60)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("10,20,30", "X,Y,WIDTH,HEIGHT"),
        ("", "X,Y,WIDTH,HEIGHT"),
        ("0.1,0.1,0.5,0.5", "whole pixels"),
        ("-5,0,30,30", "start inside the frame"),
        ("0,0,30,0", "8 pixels or more"),
        ("absent.png", "can't read the ROI absent.png"),
        (np.zeros((40, 40)), "must be white where it counts"),
        (np.ones((2, 40, 40, 3)), "shape"),
    ],
)
def test_a_wrong_roi_is_refused(spec, words):
    with pytest.raises(UsageError, match=words):
        Roi.parse(spec)


def test_a_mask_in_any_form_is_the_same(tmp_path):
    Image.fromarray(make_mask()).save(tmp_path / "grey.png")
    Image.fromarray(make_mask(1)).save(tmp_path / "ones.png")
    Image.fromarray(make_mask()).convert("RGB").save(tmp_path / "colour.jpg", quality=95)
    forms = [*tmp_path.iterdir(), str(tmp_path / "grey.png"), make_mask() > 0, Image.fromarray(make_mask() > 0)]
    assert {Roi.parse(form) for form in forms} == {Roi.parse(make_mask())}
    assert Roi.parse(make_mask()).bounds == (20, 10, 60, 50)


@pytest.mark.parametrize(
    ("spec", "sizes", "words"),
    [
        ("80,0,30,30", [(100, 60)], "reaches to 110, 30, outside the frame of 100 x 60"),
        (make_mask(), [(60, 100)], "mask is 100 x 60, and the images are 60 x 100"),
        ("0,0,30,30", [(100, 60), (100, 100)], "frames of one shape"),
    ],
)
def test_an_roi_must_suit_the_frames(spec, sizes, words):
    with pytest.raises(UsageError, match=words):
        Roi.parse(spec).fit_frames(sizes)


@pytest.mark.parametrize("scale", [1, 3])
def test_a_frame_is_cut_at_any_size_and_grey_outside_the_mask(scale):
    roi, frame = Roi.parse(make_mask()).fit_frames([(100, 60)]), Image.new("RGB", (100 * scale, 60 * scale), "red")
    pixels = np.asarray(roi.cut(Picture(frame, frame.size)).image)
    expected = np.where(make_mask()[10:50, 20:60].repeat(scale, 0).repeat(scale, 1), 255, 128)
    assert np.array_equal(pixels[..., 0], expected)
    with pytest.raises(ImageError, match="shaped like 100 x 60"):
        roi.cut(Picture(frame, (60, 100)))

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from whyood import Monitor, UsageError
from whyood.ensemble.resolution import choose_scale, find_content
from whyood.images import make_thumbnail
from whyood.images.cropping import WHOLE_FRAME
from whyood.models.preprocess import MAX_SIDE
from whyood.models.zoom import Zoom


def choose(width, height, patch=14):
    scale = choose_scale(width, height, (224, 224))
    return Zoom.cover(scale * height, scale * width, WHOLE_FRAME, patch=patch, fixed=(224, 224))


@pytest.mark.parametrize(
    ("size", "tile", "tiles"),
    [
        ((336, 336), (336, 336), (1, 1)),
        ((900, 900), (448, 448), (1, 1)),
        ((600, 800), (504, 392), (1, 1)),
        ((6000, 4000), (364, 560), (2, 2)),
        ((8000, 500), (224, 896), (1, 4)),
    ],
)
def test_the_view_by_hand(size, tile, tiles):
    assert choose(*size) == Zoom(tile, tiles)


def test_a_model_of_one_input_size_gets_tiles_of_it():
    assert choose(1800, 800, None) == Zoom((224, 224), (1, 3))


def test_any_frame_gets_a_bounded_view_of_about_its_shape():
    for width, height in np.exp(np.random.default_rng(0).uniform(np.log(300), np.log(20_000), (300, 2))):
        rows, columns = choose(width, height).size
        assert max(rows, columns) <= MAX_SIDE and rows * columns < 1.3 * 16 * 224**2
        assert columns / rows == pytest.approx(width / height, rel=0.25)


def test_joining_undoes_splitting():
    zoom, pixels = Zoom((4, 5), (2, 3)), torch.arange(2 * 3 * 8 * 15).view(2, 3, 8, 15)
    tiles = zoom.split(pixels)
    assert torch.equal(tiles[4], pixels[0, :, 4:, 5:10])
    assert torch.equal(zoom.join(tiles.permute(0, 2, 3, 1)), pixels.permute(0, 2, 3, 1))


def draw_thumbnails(boxes, ground=40):
    thumbnails = []
    for number, box in enumerate(boxes):
        image = Image.fromarray(np.random.default_rng(number).normal(ground, 3, (400, 400, 3)).astype(np.uint8))
        ImageDraw.Draw(image).rectangle(box, (120, 110, 90))
        thumbnails.append(make_thumbnail(image))
    return thumbnails


@pytest.mark.parametrize("ground", [20, 235])
def test_an_empty_background_is_left_out_and_no_part_is(ground):
    box = find_content(draw_thumbnails([(100, 80, 220, 300), (160, 100, 280, 320)], ground))
    assert box == pytest.approx((0.25 - 0.065, 0.2 - 0.065, 0.7 + 0.065, 0.8 + 0.065), abs=0.03)


def test_parts_that_lie_anywhere_or_nowhere_keep_the_frame():
    assert find_content(draw_thumbnails([(10, 10, 60, 60), (330, 330, 390, 390)])) == WHOLE_FRAME
    assert find_content([make_thumbnail(Image.new("RGB", (99, 99), "grey"))]) == WHOLE_FRAME


@pytest.mark.parametrize("resolution", [5, -1, 5000, "auto", 300.5])
def test_a_wrong_resolution_is_refused_before_any_image_is_read(resolution):
    with pytest.raises(UsageError, match="resolution must be 0, or 32 to 4096"):
        Monitor(resolution=resolution).fit("absent")

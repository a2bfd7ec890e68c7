import numpy as np
import pytest
import torch
from PIL import Image

from whyood.evaluation.perturbations import (
    PERTURBATIONS,
    add_noise,
    blur,
    dim,
    grade_correlation,
    rotate,
    signed_mean,
    srcc,
)

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8))


def test_the_signed_mean_of_the_papers_code_row_is_its_075():
    row = [-0.69, -0.88, 1.0, -0.5, 0.35, -0.95, -0.78, 0.99, -0.3, 0.29, -0.85, -0.93, 1.0, -0.85, 0.83]
    assert round(signed_mean(row, [p.expected_sign for p in PERTURBATIONS.values()] * 3), 2) == 0.75


def test_srcc_by_hand():
    assert srcc([1, 2, 3, 4], [10, 30, 20, 99]) == pytest.approx(0.8)
    assert srcc([1, 2, 3], [5, 5, 1]) == pytest.approx(-(3**0.5) / 2)
    assert np.isnan(srcc([1, 2, 3], [5, 5, 5]))
    assert signed_mean([np.nan, -1], [1, -1]) == 0.5
    marks = [grade_correlation(signed) for signed in (0.95, 0.9, 0.3, 0.1, -0.2, -0.6, np.nan)]
    assert marks == ["strong", "good", "good", "weak", "weak", "wrong", "flat"]


def test_the_neutral_magnitude_is_on_the_grid_and_changes_nothing():
    for kind in PERTURBATIONS.values():
        assert kind.neutral == kind.magnitudes[0 if kind.expected_sign < 0 else -1]
        assert kind.change is None or kind.change(PICTURE, kind.neutral).tobytes() == PICTURE.tobytes()


def test_blur_is_three_pixels_wide_and_reflects():
    dot = np.zeros((5, 5, 3), np.uint8)
    dot[2, 1] = 255
    side = np.exp(-0.5) / (1 + 2 * np.exp(-0.5))
    expected = 255 * np.outer([0, side, 1 - 2 * side, side, 0], [2 * side, 1 - 2 * side, side, 0, 0])
    assert np.array_equal(np.asarray(blur(Image.fromarray(dot), 1))[..., 0], expected.round())


def test_rotation_is_anticlockwise_and_dimming_scales():
    assert np.array_equal(rotate(PICTURE, 90), np.rot90(PICTURE))
    assert rotate(Image.new("RGB", (9, 9), "white"), 45).getpixel((0, 0)) == (0, 0, 0)
    assert dim(Image.new("RGB", (1, 1), (200, 100, 0)), 0.5).getpixel((0, 0)) == (100, 50, 0)


def test_noise_follows_each_channels_range_and_is_seeded_and_unclipped():
    pixels = torch.zeros(3, 100, 100, dtype=torch.uint8)
    pixels[:, 0, 0] = torch.tensor([255, 51, 0])
    noisy = add_noise(pixels, 0.5, (0, -7))
    assert (noisy - pixels / 255).std((1, 2)).tolist() == pytest.approx([0.5, 0.1, 0], rel=0.03)
    assert noisy.min() < 0 and noisy.max() > 1
    assert torch.equal(noisy, add_noise(pixels, 0.5, (0, -7)))
    assert not torch.equal(noisy, add_noise(pixels, 0.5, (1, -7)))

import math

import pytest
import torch
from torch.nn.functional import avg_pool2d

from tests.detectors.auto.examples import features, noise, signals
from whyood.detectors.auto import Auto
from whyood.detectors.auto.quality import measure_quality
from whyood.detectors.auto.whole import UNLIKE


def photos(count, seed=0):
    """Squares of random brightness, with sharp edges."""
    squares = (0.5 + 0.15 * noise(count, 1, 8, 8, seed=seed)).clamp(0, 0.95)
    return squares.repeat_interleave(8, 2).repeat_interleave(8, 3)


def reason(normal, new, kind=0):
    fitted = Auto().fit(signals(features([0] * len(normal)), quality=measure_quality(normal)))
    return fitted.reasons(signals(features([kind], 0.1, seed=1), quality=measure_quality(new)))[0]


def test_measures_by_hand():
    ramp = torch.arange(8.0).expand(1, 3, 8, 8) / 7
    dark, blown, blurred, noisy = measure_quality(ramp)[0].tolist()
    assert (dark, blown) == pytest.approx((-math.log(math.sqrt(17.5) / 7 + 0.01), 1 / 8))
    assert blurred == -noisy == pytest.approx(math.log(4))


@pytest.mark.parametrize("shape", [(1, 1), (2, 50), (8, 8)])
def test_blank_and_tiny_inputs_are_finite(shape):
    assert measure_quality(torch.zeros(1, 1, *shape)).isfinite().all()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda image: image * 0.2, "darker"),
        (lambda image: (image * 3).clamp_max(1), "more blown out"),
        (lambda image: avg_pool2d(image, 9, 1), "more blurred"),
        (lambda image: image + 0.15 * noise(*image.shape), "noisier"),
    ],
)
def test_a_fault_is_named(change, fault):
    assert reason(photos(60), change(photos(1, seed=1))) == f"{fault} than the normal images"


def test_dark_is_no_fault_among_dark_images():
    assert reason(photos(60) * 0.2, photos(1, seed=1) * 0.2, kind=9) == UNLIKE


def test_a_fault_follows_the_evidence_that_led():
    assert reason(photos(60), photos(1, seed=1) * 0.55, kind=9) == f"{UNLIKE}, and darker than the normal images"

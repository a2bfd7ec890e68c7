"""The resizing in an exported monitor gives the very pixels that whyood's own does."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from whyood.images import decode
from whyood.models.converted.resizing import convert_resizing
from whyood.models.converted.session import Session
from whyood.models.preprocess import IMAGENET, Preprocess


def both(preprocess, height, width, side):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    found = Session(convert_resizing(preprocess, side).SerializeToString())({"image": torch.from_numpy(image)})[
        "pixels"
    ]
    return found, preprocess(decode(image, side).image)[None]


@pytest.mark.parametrize(
    "size", [(224, 224), (375, 500), (1, 1), (5, 3000), (900, 300), (1213, 907), (1400, 2001), (2300, 2250)]
)
@pytest.mark.parametrize("preprocess", [IMAGENET, Preprocess(224, interpolation="bicubic")], ids=["cropped", "whole"])
def test_photographs_of_any_size(preprocess, size):
    assert torch.equal(*both(preprocess, *size, preprocess.side))


@given(
    st.builds(
        Preprocess,
        size=st.tuples(st.integers(4, 20), st.integers(4, 20)),
        resize=st.none() | st.integers(3, 25) | st.tuples(st.integers(3, 25), st.integers(3, 25)),
        interpolation=st.sampled_from(["bilinear", "bicubic", "hamming", "lanczos"]),
        channels=st.sampled_from([1, 3]),
        colour=st.sampled_from(["rgb", "bgr", "grey"]),
        rounding=st.sampled_from(["even", "down"]),
    ),
    st.integers(5, 200),
    st.integers(5, 200),
)
def test_every_setting(preprocess, height, width):
    assert torch.equal(*both(preprocess, height, width, 12))


@pytest.mark.parametrize("interpolation", ["nearest", "box"])
def test_the_filters_with_hard_edges(interpolation):
    assert torch.equal(*both(Preprocess((16, 8), interpolation=interpolation), 37, 51, 160))


def test_a_model_for_square_images_refuses_others():
    preprocess = Preprocess(8, aspect="square")
    assert torch.equal(*both(preprocess, 20, 20, 160))
    with pytest.raises(Exception, match="cannot be reshaped"):
        Session(convert_resizing(preprocess, 160).SerializeToString())(
            {"image": torch.zeros(20, 30, 3, dtype=torch.uint8)}
        )

"""The scale of 16-bit and float pixels is settled at fit, and holds for every later image."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests import toys
from tests.images.files import encoded
from tests.stored.altering import GONE, altered
from whyood import ImageError, Monitor
from whyood.archive import read_archive, write_archive
from whyood.evaluation import evaluate
from whyood.images import Sample, decode
from whyood.images.decoding.rendering import Rendering
from whyood.images.decoding.survey import settle_rendering

RAMP = np.linspace(0, 1, 40 * 40).reshape(40, 40)


def settle(arrays):
    return settle_rendering(Sample("", encoded(Image.fromarray(array), "TIFF")) for array in arrays)


def levels(array, rendering):
    return np.asarray(decode(array, None, rendering).image)[..., 0].astype(int)


def shoot(number, light=1.0):
    """A 12-bit camera's frame, in 16 bits."""
    grey = np.asarray(toys.picture(number, "green").convert("L")) * 16 * light
    return (grey + np.random.default_rng(number).integers(0, 4, grey.shape)).astype(np.uint16)


def make_monitor():
    return Monitor(toys.classifier(), "knn:k=3", preprocess=toys.PREPROCESS)


@pytest.mark.parametrize("white", [1023, 4095, 16383, 65535])
@pytest.mark.parametrize("light", [1, 1 / 4, 1 / 16, 1 / 64])
def test_a_frame_with_less_light_is_that_much_darker(white, light):
    rendering = settle([(RAMP * white * share).astype(np.uint16) for share in (0.8, 0.9, 1)])
    assert rendering.windows == {"integer": (0, white)}
    assert np.abs(levels((RAMP * white * light).astype(np.uint16), rendering) - 255 * RAMP * light).max() <= 1


def test_neither_a_hot_pixel_nor_a_stray_image_sets_the_scale():
    frame, hot = (RAMP * 4000).astype(np.uint16), (RAMP * 4000).astype(np.uint16)
    hot[5, 5] = 65535
    rendering = settle([hot] * 30 + [frame] * 30 + [frame * 16])
    assert rendering.windows == {"integer": (0, 4095)}
    assert (levels(hot, rendering) != levels(frame, rendering)).sum() == 1


def test_a_warmer_scene_is_brighter():
    rendering = settle([(20 + offset + 5 * RAMP).astype(np.float32) for offset in (0, 0.5, 1)])
    usual, warm = (levels((start + 5 * RAMP).astype(np.float32), rendering).mean() for start in (20, 26))
    assert warm - usual == pytest.approx(255 / 4, abs=2)  # the normal images' 6 degrees get a quarter of the levels


@given(st.permutations(range(6)))
def test_the_order_of_the_images_does_not_matter(order):
    frames = [(RAMP * (500 + 90 * number) - 200).astype(np.int32) for number in range(6)]
    assert settle(frames[number] for number in order) == settle(frames)


def test_8_bit_normal_images_give_other_types_their_full_range():
    rendering, grey = Rendering({}), np.rint(RAMP * 255)
    for array in ((grey * 257).astype(np.uint16), grey.astype(np.int64), grey / 255, RAMP.astype(np.float32)):
        assert np.abs(levels(array, rendering) - grey).max() <= 1
    assert levels(grey.astype(np.uint16), rendering).max() == 1
    with pytest.raises(ImageError, match="from -5 to 35, and no normal image gave a scale"):
        decode(RAMP * 40 - 5, None, rendering)


@pytest.mark.parametrize("container", ["files", "arrays", "generator"])
def test_dark_frames_are_flagged_also_after_loading_and_from_the_cache(container, tmp_path):
    frames = [shoot(number) for number in range(100)]
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    normal = {"files": tmp_path, "arrays": frames, "generator": iter(frames)}[container]
    monitor = make_monitor().fit(normal, unseen=True)
    assert monitor.facts_["Normal images"].startswith("100 ")
    monitor.save(tmp_path / "monitor")
    new = [encoded(Image.fromarray(shoot(500 + number, light))) for light in (1, 1 / 16) for number in range(10)]
    for scorer in (monitor, Monitor.load(tmp_path / "monitor", toys.Net())):
        rejected = scorer.score(new).rejected
        assert rejected[:10].sum() <= 2 and rejected[10:].all()


def test_an_evaluation_and_a_check_use_one_scale():
    normal, dark = [shoot(number) for number in range(100)], [shoot(500 + number, 1 / 16) for number in range(2)]
    options = {"model": toys.classifier(), "preprocess": toys.PREPROCESS, "detectors": "knn:k=3"}
    assert evaluate(normal[:80], normal[80:], [*dark], **options).summary.auroc[0] == 1
    assert make_monitor().check(normal + dark).rejected[100:].all()


def test_a_monitor_that_was_saved_without_a_scale_gives_each_image_its_own(tmp_path):
    make_monitor().fit([shoot(number) for number in range(40)], unseen=True).save(file := tmp_path / "monitor")
    write_archive(file, "monitor", altered(read_archive(file, "monitor"), ("judge", "panel", "rendering"), GONE))
    dark = shoot(500, 1 / 16)
    first, second = Monitor.load(file, toys.Net()).score([dark, dark.astype(np.uint8)]).scores
    assert first == second

"""Real files in less usual encodings, through the decoder and the default model."""

import numpy as np
import pytest
from PIL import Image

from tests.images.files import encoded
from tests.support import data
from whyood import Monitor
from whyood.images import decode

UNREADABLE = {"shapes_lzw_12bps.tif": "TIFF", "plum-blossom-small.profile0.8bpc.yuv420.alpha-full.avif": "AVIF"}


@pytest.fixture(scope="module")
def awkward(data_root):
    return data_root / "data" / "awkward"


def test_every_file_is_scored_or_says_why_not(awkward, toy_monitor):
    results = toy_monitor.score(awkward)
    assert len(results) + results.summary.skipped == sum(path.is_file() for path in awkward.rglob("*"))
    assert results.summary.skipped == len(list(awkward.rglob("LICENSE")))
    for path, error in results.failed:
        assert f"a kind of {UNREADABLE[path.rpartition('/')[2]]} that can't be read" in error


@pytest.mark.parametrize(
    ("reference", "others", "error"),
    [
        ("exif_orientation/landscape_1.jpg", "exif_orientation/*", 15),  # each shows its own number
        ("jpeg_gif/video-001.png", "*/video-001.[bgijlpqt]*", 9),
        ("jpeg_gif/video-001.png", "*/video-001-[1pt]*", 5),
        ("jpeg_gif/video-001.cmyk.png", "*/*.cmyk.jpeg", 2),
        ("webp_tiff_bmp/video-001-gray.tiff", "*/video-001-gray-16bit.tiff", 1),
        ("tiff/shapes_lzw_planar.tif", "tiff/shapes_[jmt]*", 2),
        ("avif/kimono.avif", "avif/kimono.rotate90.avif", 5),
        ("avif/fox.profile0.8bpc.yuv420.avif", "avif/*10bpc*", 3),
        ("pngsuite/basn2c16.png", "pngsuite/oi?n2c16.png", 0),
    ],
)
def test_copies_of_one_picture_decode_alike(awkward, reference, others, error):
    expected = np.asarray(decode(awkward / reference).image, int)
    assert max(np.abs(np.asarray(decode(path).image) - expected).mean() for path in awkward.glob(others)) <= error


@pytest.mark.download
def test_copies_of_one_picture_score_alike(awkward):
    monitor = Monitor(precision="float32", false_alarm=0.1).fit(
        data.images("scenes/train.parquet", ["kitchen"], most=24)
    )
    turned = monitor.score(awkward / "exif_orientation")
    assert len(turned.flagged) == 8
    assert np.ptp(turned.scores) < 0.1 * (turned.scores.min() - monitor.threshold_)

    (sample,) = data.images("scenes/test.parquet", ["kitchen"], most=1)
    photo = decode(sample.data).image
    copies = [encoded(photo), encoded(photo.convert("CMYK"), "TIFF"), encoded(photo.convert("RGBA"))]
    copies += [encoded(photo, "WEBP", lossless=True), encoded(photo.convert("L"))]
    copies += [encoded(Image.fromarray(np.asarray(photo.convert("L")) * np.uint16(257)))]
    scores = monitor.score(copies).scores
    assert scores == pytest.approx([scores[0]] * 4 + [scores[4]] * 2, abs=1e-3)

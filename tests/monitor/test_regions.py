"""Small defects and logical faults on drawn boards: found, named, boxed, and kept to an ROI."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests import toys
from tests.monitor.test_exporting import compare
from tests.support import data
from tests.support.boards import draw_board
from whyood import Monitor, Results, UnsuitedError, UsageError
from whyood.detectors.auto.faults import EXTRA, MISPLACED, MISSING
from whyood.images import decode
from whyood.images.decoding.decode import hash_pixels

SIZE = 192, 128


def draw_boards(count, fault=None, seed=0, size=SIZE):
    random = np.random.default_rng(seed)
    return [list(part) for part in zip(*(draw_board(random, fault, size) for _ in range(count)), strict=True)]


def mark(image, x, y, side=6, colour="white"):
    marked = image.copy()
    marked.paste(colour, (x, y, x + side, y + side))
    return marked


def fit(**settings):
    return Monitor(toys.features_only(), preprocess=toys.PREPROCESS, **settings).fit(
        draw_boards(30)[0], unseen=True, groups="none"
    )


def holds(box, x, y):
    return box.x <= x + 3 <= box.x + box.width and box.y <= y + 3 <= box.y + box.height


@pytest.fixture(scope="module")
def zoomed():
    return fit(resolution=96)


@pytest.fixture(scope="module")
def board():
    return draw_boards(1, seed=1)[0][0]


def test_two_marks_get_two_boxes_in_pixels_of_the_upright_source(zoomed, board, tmp_path):
    marked, exif = mark(mark(board, 150, 70), 60, 10), Image.Exif()
    exif[0x0112] = 6
    marked.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert ImageOps.exif_transpose(Image.open(tmp_path / "turned.png")).size == SIZE
    results = zoomed.score([board, marked, tmp_path / "turned.png"])
    assert zoomed.facts_["Small defects"] == "searched for at 96 x 64 pixels in 6 tiles"
    assert [box.row for box in results.regions] == [1, 1, 2, 2]
    for row in (1, 2):
        left, right = sorted((box for box in results.regions if box.row == row), key=lambda box: box.x)
        assert holds(left, 60, 10) and holds(right, 150, 70) and left.x + left.width < right.x
        assert results.mask(row).sum() == left.area + right.area
    assert results[1]["reason"].startswith(("several unusual regions", "something"))
    assert results.mask(0).shape == SIZE[::-1] and not results.mask(0).any()


def test_regions_follow_slicing_and_saving(zoomed, board, tmp_path):
    results = zoomed.score([board, mark(board, 150, 70)])
    (results[::-1] + results).save(tmp_path / "r.whyood")
    loaded = Results.load(tmp_path / "r.whyood")
    assert [(box.row, box.x) for box in loaded.regions] == [(0, results.regions[0].x), (3, results.regions[0].x)]
    assert np.array_equal(loaded.mask(3), results.mask(1))


@pytest.mark.parametrize("detectors", [None, "patch", ["auto", "knn:k=3"]])
def test_no_image_that_passes_has_heat_above_1(detectors, board):
    monitor = fit(detectors=detectors)
    images = [Image.blend(board, mark(board, 140, 60, 24), share) for share in np.linspace(0, 1, 30) ** 3]
    peaks, flagged = np.array([heat.max() for heat in monitor.heat_maps(images)]), monitor.score(images).rejected
    assert 0 < flagged.sum() < 30 and peaks[~flagged].max() <= 1 < peaks[-1]
    assert flagged[peaks > 1].all()
    assert set(np.flatnonzero(peaks > 1)) <= {box.row for box in monitor.score(images).regions}


def test_heat_maps_skip_what_cannot_be_read_and_need_a_detector_of_regions(zoomed, board):
    assert [heat is None for heat in zoomed.heat_maps([b"junk", board])] == [True, False]
    with pytest.raises(UnsuitedError, match="knn can't make heat maps"):
        next(fit(detectors="knn:k=3").heat_maps([board]))


def test_a_confirmed_mark_passes_on_another_board_and_a_new_mark_does_not(board):
    monitor, (other,) = fit(resolution=96), draw_boards(1, seed=2)[0]
    before = monitor.score([mark(other, 150, 70)]).scores[0]
    after = monitor.update([mark(board, 150, 70)]).score([mark(other, 150, 70), mark(other, 60, 10, 12, "magenta")])
    assert after.scores[0] < before / 3 and after.rejected[1]


def make_mask():
    mask = np.zeros(SIZE[::-1], bool)
    mask[40:, 90:] = True
    mask[100:, 90:130] = False
    return mask


@pytest.mark.parametrize("roi", ["90,40,102,88", make_mask()], ids=["rectangle", "mask"])
def test_an_roi_is_all_that_counts_after_saving_and_export(roi, board, tmp_path):
    fit(roi=roi, resolution=64).save(tmp_path / "m.whyood")
    monitor = Monitor.load(tmp_path / "m.whyood", model=toys.features_only())
    inside = mark(board, 150, 70)
    images = [board, mark(board, 60, 10), mark(board, 100, 112), inside, inside.resize((576, 384))]
    results = monitor.score([*images, board.resize((128, 192))])
    assert results.scores[1] == results.scores[0]
    assert (results.scores[2] == results.scores[0]) == (not isinstance(roi, str))
    assert holds(next(box for box in results.regions if box.row == 3), 150, 70)
    assert results.mask(4)[219, 459] and not results.mask(4)[:120].any()
    assert "ROI is for frames shaped like 192 x 128" in results[5]["error"]
    compare(monitor, images, tmp_path / "m.onnx")


def test_the_cache_tells_rois_and_resolutions_apart():
    images = draw_boards(8, seed=3)[0]
    for settings in ({}, {"roi": "0,0,96,96"}, {"roi": "96,0,96,96"}, {"resolution": 32}, {"resolution": 64}):
        assert fit(**settings).score(images).scores == pytest.approx(
            fit(**settings, cache=False).score(images).scores, abs=1e-3
        )


def test_a_resolution_needs_the_default_detector():
    with pytest.raises(UsageError, match="--resolution is for the detector `auto`"):
        fit(detectors="knn", resolution=96)


@pytest.fixture
def folders(board, tmp_path):
    for name, images in (("good", draw_boards(30)[0]), ("new", [board, mark(board, 150, 70)])):
        (tmp_path / name).mkdir()
        for number, image in enumerate(images):
            image.save(tmp_path / name / f"{number}.png")
    model = "--model", "tests.toys:features_only", "--preprocess", toys.PREPROCESS
    return "check", tmp_path / "good", tmp_path / "new", *model, "--unseen", "--groups", "none", "--resolution", "96"


def test_the_command_writes_boxes_and_masks_and_replaces_only_its_own(whyood, folders, board, tmp_path):
    outputs = "--boxes", tmp_path / "b.json", "--masks", tmp_path / "masks"
    assert whyood(*folders, *outputs).status == 0
    coco, mask = json.loads((tmp_path / "b.json").read_text()), Image.open(tmp_path / "masks" / "1.png")
    (box,), (left, top, right, bottom) = coco["annotations"], mask.getbbox()
    assert coco["images"][1] == {"id": 2, "file_name": str(tmp_path / "new" / "1.png"), "width": 192, "height": 128}
    assert (box["image_id"], box["bbox"]) == (2, [left, top, right - left, bottom - top]) and box["score"] > 1
    assert box["area"] == (np.asarray(mask) == 255).sum() and mask.size == SIZE

    board.save(tmp_path / "new" / "1.png")
    assert whyood(*folders, *outputs).status == 0 and not list((tmp_path / "masks").iterdir())
    for folder in ("new", "masks"):
        mark(board, 150, 70).save(tmp_path / folder / "1.png")
    assert "is not a mask that whyood wrote" in whyood(*folders, *outputs).err
    assert Image.open(tmp_path / "masks" / "1.png").mode == "RGB"
    assert "masks would be read next time" in whyood(*folders, "--masks", tmp_path / "new" / "masks").err
    ran = whyood(*folders, "--roi", "100,0,100,100")
    assert ran.status == 2 and "outside the frame of 192 x 128" in ran.err


@pytest.mark.download
def test_the_default_zooms_in_and_says_what_is_wrong(tmp_path):
    size = 420, 420
    monitor = Monitor().fit(draw_boards(24, size=size)[0])
    assert "Small defects" in monitor.facts_
    for fault, words in (("missing", MISSING), ("extra", EXTRA), ("misplaced", MISPLACED), ("scratch", "one unusual")):
        images, masks = draw_boards(3, fault, 1, size)
        results = monitor.score(images, explain=1)
        reasons = [row["reason"] for row in results]
        assert all(reason.startswith((words, "one unusual")) for reason in reasons), reasons
        assert sum(reason.startswith(words) for reason in reasons) >= 2, reasons
        for row, box in {box.row: box for box in reversed(results.regions)}.items():
            assert masks[row][box.y : box.y + box.height, box.x : box.x + box.width].any()
    assert len(results.regions) == 3 and max(box.width for box in results.regions) < 50
    assert monitor.explain(results.flagged[0]).score == pytest.approx(results.scores[0], abs=1e-3)
    compare(monitor, [*images[:2], *draw_boards(2, None, 2, size)[0]], tmp_path / "m.onnx", 0.02)


@pytest.mark.download
def test_large_photographs_are_not_zoomed_in_on(data_root):
    rooms = data.images("scenes/train.parquet", ["living_room"], 20)
    assert "Small defects" not in Monitor().fit([decode(room.data).image.resize((800, 600)) for room in rooms]).facts_


def test_an_image_of_the_normal_set_has_no_heat_above_1(board):
    odd = mark(board, 140, 60, 24)
    monitor = fit(detectors=["patch", "knn:k=3"])
    assert next(monitor.heat_maps([odd])).max() > 1
    monitor._fitted = replace(monitor._fitted, added=np.array([hash_pixels(odd)]))
    assert next(monitor.heat_maps([odd])).max() == pytest.approx(1)
    assert not monitor.explain(odd).findings[0].evidence.flagged

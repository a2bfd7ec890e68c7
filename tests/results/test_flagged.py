"""A flagged image's copy, and its explanation by name, are of the image that was scored."""

import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import toys
from tests.images.files import encoded
from whyood import Results, UsageError, WhyoodError

IMAGES = [toys.picture(700, "red"), toys.picture(1, "odd"), toys.picture(701, "blue"), toys.picture(2, "odd")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "new").mkdir()
    for name, image in zip("bcde", IMAGES, strict=True):
        image.save(tmp_path / "new" / f"{name}.png")
    return tmp_path / "new"


def names(copies):
    return sorted(copy.name.partition("-")[2] for copy in copies)


def test_copies_follow_the_images_when_files_are_added_or_the_folder_moves(toy_monitor, folder, tmp_path):
    results = toy_monitor.score(folder)
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert names(results.copy_flagged(tmp_path / "first", moved)) == ["c.png", "e.png"]
    IMAGES[0].save(folder / "a.png")
    assert names(results.copy_flagged(tmp_path / "second", folder)) == ["c.png", "e.png"]
    assert names(results[2:].copy_flagged(tmp_path / "third", folder)) == ["e.png"]
    results.save(tmp_path / "scores.csv")
    assert names(Results.load(tmp_path / "scores.csv").copy_flagged(tmp_path / "fourth", folder)) == ["c.png", "e.png"]


@pytest.mark.parametrize("change", [Path.unlink, IMAGES[0].save], ids=["gone", "changed"])
def test_an_image_that_is_gone_or_changed_is_left_out_and_stops_no_other(toy_monitor, folder, change, caplog):
    results = toy_monitor.score(folder)
    change(folder / "c.png")
    (copy,) = results.copy_flagged(folder.parent / "copies")
    assert copy.read_bytes() == (folder / "e.png").read_bytes() and "c.png" in caplog.text


def test_other_images_in_memory_are_not_copied_in_their_place(toy_monitor, tmp_path):
    results = toy_monitor.score(IMAGES)
    assert results.copy_flagged(tmp_path, IMAGES[::-1]) == []
    assert names(results.copy_flagged(tmp_path, IMAGES)) == ["[1].png", "[3].png"]


@pytest.mark.parametrize("kind", ["images", "arrays", "generator", "parquet", "npz", "tar", "zip"])
def test_each_flagged_name_can_be_explained(toy_monitor, folder, kind):
    file, arrays = folder.parent / f"set.{kind}", np.stack(IMAGES)
    if kind == "parquet":
        pq.write_table(
            pa.table({"image": [{"bytes": encoded(i), "path": f"{n}.png"} for n, i in enumerate(IMAGES)]}), file
        )
    elif kind == "npz":
        np.savez(file, images=arrays)
    elif kind == "tar":
        with tarfile.open(file, "w") as archive:
            archive.add(folder, "")
    elif kind == "zip":
        shutil.make_archive(file.with_suffix(""), "zip", folder)
    results = toy_monitor.score({"images": IMAGES, "arrays": arrays, "generator": iter(IMAGES)}.get(kind, file))
    flagged = pickle.loads(pickle.dumps(results[:2] + results[2:])).flagged
    typed = list(map(str, flagged)) if kind in ("npz", "tar", "zip") else flagged
    for paths in (flagged, typed):
        assert [toy_monitor.explain(path).score for path in paths] == pytest.approx(results.scores[[1, 3]], rel=1e-3)


def test_a_row_of_a_named_array_can_be_explained(toy_monitor, tmp_path):
    np.savez(tmp_path / "set.npz", x_train=np.stack(IMAGES[::-1]), x_test=np.stack(IMAGES))
    expected = toy_monitor.score(IMAGES).scores[1]
    assert toy_monitor.explain(f"{tmp_path}/set.npz/x_test[1]").score == pytest.approx(expected, rel=1e-3)


def test_a_name_that_leads_to_no_image_says_what_to_give(toy_monitor, tmp_path):
    np.savez(tmp_path / "set.npz", images=np.stack(IMAGES))
    with pytest.raises(UsageError, match=r"as in images\[3\]"):
        toy_monitor.explain("[3]")
    with pytest.raises(WhyoodError, match="has no image"):
        toy_monitor.explain(f"{tmp_path}/set.npz[4]")


def test_a_batch_of_few_groups_says_that_drift_is_not_tested(toy_monitor):
    summary = toy_monitor.score(toys.pictures(30, 700)[0], groups=[number // 10 for number in range(30)]).summary
    assert summary.drift_p_value is None and "Drift is not tested" in str(summary)

"""Parquet, Arrow, NumPy and tar files."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.images.files import groups, plain, read, tar, write
from whyood import WhyoodError
from whyood.images import open_source

STACK = np.arange(3, dtype=np.uint8)[:, None, None] * np.ones((3, 5, 6), np.uint8)


def parquet(levels, **columns):
    stream = io.BytesIO()
    images = [{"bytes": plain(level), "path": f"{level}.png"} for level in levels]
    pq.write_table(pa.table({"image": images, **columns} if images else columns), stream)
    return stream.getvalue()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def test_parquet_with_labels_and_groups(tmp_path):
    file = write(tmp_path, {"a.parquet": parquet([1, 2], Label=["cat", None], Video=[7, 8])}) / "a.parquet"
    assert read(file) == [(1, "cat"), (2, None)]
    assert groups(file, "video") == ["7", "8"]
    assert [sample.path for sample in open_source(file)] == ["1.png", "2.png"]


@pytest.mark.parametrize(
    "columns",
    [
        {"img": [plain(4), None]},
        {"photo": [{"bytes": None, "path": "x.png"}, None]},
        {"image": [1, 2], "file_name": ["x.png", None]},
    ],
)
def test_other_image_columns(tmp_path, columns):
    write(tmp_path, {"a.parquet": parquet([], **columns), "x.png": plain(4)})
    assert read(tmp_path / "a.parquet") == [(4, None), ("no image data", None)]


def test_a_folder_of_shards(tmp_path):
    shards = {"data/train-1.parquet": parquet([3]), "data/train-0.parquet": parquet([1, 2])}
    source = open_source(write(tmp_path, shards | {"README.md": b"", "scores.parquet": parquet([], path=["1.png"])}))
    assert [level for level, _ in read(source)] == [1, 2, 3]
    assert (source.total, len(source.skipped)) == (3, 2)
    assert read(f"{tmp_path}/data/*-1.parquet") == [(3, None)]


def test_a_damaged_shard_in_a_folder_gets_an_error_row(tmp_path):
    (error, _), whole = read(write(tmp_path, {"0.parquet": parquet([1])[:-9], "1.parquet": parquet([2])}))
    assert "0.parquet" in error
    assert whole == (2, None)


def test_npz_and_npy(tmp_path):
    arrays = {"images": STACK, "labels": [[1], [0], [-1]], "class_names": ["cat", "dog"], "video": [5, 5, 6]}
    write(tmp_path, {"a.npz": npz(**arrays), "b.npz": npz(x=np.asfortranarray(STACK))})
    np.save(tmp_path / "c.npy", STACK)
    assert read(tmp_path / "a.npz") == [(0, "dog"), (1, "cat"), (2, None)]
    assert groups(tmp_path / "a.npz", "video") == ["5", "5", "6"]
    assert read(tmp_path / "b.npz") == read(tmp_path / "c.npy") == [(0, None), (1, None), (2, None)]


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 1), (5, 6, 3), (3, 6, 3), (1, 3, 5, 6)])
def test_a_npy_file_of_one_image(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.full(shape, 9, np.uint8))
    assert read(tmp_path / "a.npy") == [(9, None)]


def test_a_shard_is_read_once_and_without_its_masks(tmp_path, monkeypatch):
    members = {
        f"{n}.{kind}": b"cat" if kind == "cls" else plain(n) for n in range(99) for kind in ("cls", "png", "seg.png")
    }
    file, headers = write(tmp_path, {"a.tar": tar(members)}) / "a.tar", []
    monkeypatch.setattr(tarfile.TarFile, "next", lambda self, own=tarfile.TarFile.next: headers.append(1) or own(self))
    assert read(file) == [(n, "cat") for n in range(99)]
    assert len(headers) < len(members) + 10


SHARD = {
    "./0.cls": b"cat\n",
    "./0.png": plain(1),
    "./1.png": plain(2),
    "./1.json": json.dumps({"label": 7, "video": "v"}).encode(),
    "./._2.png": b"clutter",
    "./dog/2.jpg": plain(3),
}


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tar.gz", "w:gz"), ("a.TGZ", "w:gz")])
def test_webdataset(tmp_path, name, mode):
    file = write(tmp_path, {name: tar(SHARD, mode)}) / name
    assert read(file) == read(tmp_path) == [(1, "cat"), (2, "7"), (3, "dog")]
    assert [sample.path for sample in open_source(file)] == [f"{file}/{n}" for n in ("0.png", "1.png", "dog/2.jpg")]


def test_tar_groups_ranges_and_many_images_of_one_key(tmp_path):
    for shard in range(2):
        frames = {f"frame.{level:03}.png": plain(level) for level in range(40 * shard, 40 * shard + 40)}
        write(tmp_path, {f"{shard:03}.tar": tar({"frame.json": b'{"video": %d}' % shard} | frames)})
    assert [level for level, _ in read(f"{tmp_path}/{{000..001}}.tar")] == list(range(80))
    assert groups(tmp_path, "video") == ["0"] * 40 + ["1"] * 40


def test_a_tar_file_beside_images_is_skipped(tmp_path):
    source = open_source(write(tmp_path, {"a.png": plain(9), "backup.tar": tar(SHARD)}))
    assert (read(source), source.skipped) == ([(9, None)], [str(tmp_path / "backup.tar")])


@given(cut=st.integers(0, 4 * 1024) | st.sampled_from(range(0, 4097, 512)))
def test_a_tar_file_that_is_cut_short_ends_in_an_error_row(tmp_path_factory, cut):
    whole = tar({f"{level}.png": plain(level) for level in range(4)})
    folder = write(tmp_path_factory.mktemp("tar"), {"a.tar": whole[:cut], "b.tar": tar({"9.png": plain(9)})})
    *before, (error, _), last = read(folder)
    assert [level for level, _ in before] == list(range(len(before)))
    assert len(before) >= cut // 1024
    assert error.startswith("unreadable")
    assert last == (9, None)


def test_damage_within_a_file_costs_only_its_rest(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    table = bytearray(parquet([1, 2]))
    table[4:40] = bytes(36)
    write(tmp_path, {"a.npy": (tmp_path / "a.npy").read_bytes()[:-5], "b.parquet": table, "c.tar": tar({"x": b""})})
    found = [level for level, _ in read([tmp_path / name for name in ("a.npy", "b.parquet", "c.tar")])]
    assert found[:3] == [0, 1, "unreadable after 2 of its images: it is cut short"]
    assert found[3].startswith("unreadable: ")
    assert found[4:] == ["unreadable: it holds no images"]


@pytest.mark.parametrize(
    ("name", "content", "by", "message"),
    [
        ("a.parquet", parquet([1])[:-9], None, "can't read .*a.parquet"),
        ("a.parquet", parquet([], size=[1]), None, "needs one column 'image' of encoded images; it has size"),
        ("a.parquet", parquet([1]), "video", "no column 'video'"),
        ("a.npz", b"words", None, "can't read .*a.npz"),
        ("a.npz", npz(x_train=STACK, x_test=STACK), None, "give one, such as .*a.npz/x_train"),
        ("a.npz", npz(images=STACK[0]), None, r"has the shape \(5, 6\)"),
        ("a.npz", npz(images=STACK, labels=[1]), None, "one value for each of its 3 images"),
        ("a.npz", npz(images=STACK, labels=np.array([{}, {}, {}])), None, "never unpickled"),
        ("a.npz", npz(images=STACK / 2), None, "float images are ambiguous"),
        ("a.tar", tar(SHARD), "video", "0.png has no field 'video'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(tmp_path, name, content, by, message):
    with pytest.raises(WhyoodError, match=message):
        read(write(tmp_path, {name: content}) / name, groups=by)

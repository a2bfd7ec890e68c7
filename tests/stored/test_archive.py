"""The monitor reader, on files that are cut short, altered, or past its limits."""

import json
from random import Random

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.stored.altering import altered, places, replacements
from tests.stored.monitors import FOLDER, toy_images
from whyood import Monitor, WhyoodError, archive
from whyood.archive import read_archive, write_archive

FILE, NEW = FOLDER / "version_1" / "several.whyood", toy_images()[2]
WHOLE = FILE.read_bytes()
HEADER = 8 + int.from_bytes(WHOLE[:8], "little")
TREE = read_archive(FILE, "monitor")

plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
names = st.sampled_from(["dict", "tuple", "bytes", "tensor", "array", "tree", "blobs", "t0"])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("altered") / "m.whyood"


def write_raw(file, text, blobs=b"abcdef", version="1"):
    """Any text as the tree, under a right checksum."""
    tensors = {
        "tree": archive._bytes_to_tensor(text.encode()),
        "blobs": archive._bytes_to_tensor(blobs),
        "t0": torch.ones(2),
    }
    metadata = {"format": "whyood-monitor", "version": version, "sha256": archive._compute_checksum(tensors)}
    file.write_bytes(safetensors.torch.save(tensors, metadata))
    return file


@given(
    st.recursive(plain | st.binary(), lambda n: st.lists(n) | st.tuples(n, n) | st.dictionaries(names, n), max_leaves=8)
)
def test_a_tree_comes_back_as_it_was(file, tree):
    write_archive(file, "test", tree)
    assert read_archive(file, "test") == tree


def test_arrays_come_back_with_their_types(file):
    tensor = torch.arange(6, dtype=torch.bfloat16).view(2, 3).T
    write_archive(file, "test", [tensor, tensor, np.arange(3)[::-1], np.zeros((0, 2), np.float32)])
    first, second, backwards, empty = read_archive(file, "test")
    assert first is second
    assert first.dtype == torch.bfloat16 and first.equal(tensor)
    assert (backwards.tolist(), empty.shape, empty.dtype) == ([2, 1, 0], (0, 2), np.float32)


@given(st.integers(0, HEADER) | st.integers(0, len(WHOLE) - 1))
def test_a_file_cut_anywhere_is_refused(file, length):
    file.write_bytes(WHOLE[:length])
    with pytest.raises(WhyoodError, match="damaged"):
        read_archive(file, "monitor")


@settings(max_examples=100)
@given(st.integers(0, HEADER) | st.integers(0, len(WHOLE) - 1), st.integers(0, 7))
def test_any_flipped_bit_is_refused(file, place, bit):
    file.write_bytes(WHOLE[:place] + bytes([WHOLE[place] ^ 1 << bit]) + WHOLE[place + 1 :])
    with pytest.raises(WhyoodError):
        read_archive(file, "monitor")


@settings(max_examples=100)
@given(st.recursive(plain | names, lambda n: st.lists(n, max_size=2) | st.dictionaries(names, n, max_size=2)))
def test_any_json_under_a_right_checksum_is_refused(file, tree):
    with pytest.raises(WhyoodError):
        Monitor.load(write_raw(file, json.dumps(tree)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_a_monitor_with_one_wrong_value_works_or_says_so_in_one_line(file, seed):
    """Any other exception fails the test. What a detector has learned is its own, and is not checked."""
    random = Random(seed)
    paths = [path for path in places(TREE) if not {"learned", "widths"} & set(path) and "weights" not in path[:-1]]
    named = 0
    for path in random.sample(paths, 40):
        write_archive(file, "monitor", altered(TREE, path, random.choice(replacements(TREE, path))))
        try:
            results = Monitor.load(file, model=toys.Net()).score(NEW[-2:])
        except WhyoodError as error:
            assert "\n" not in str(error)
            named += "is damaged: its" in str(error)
        else:
            assert all(row["error"] or 0 < row["p_value"] <= 1 for row in results), path
    assert named >= 15


def test_calibration_scores_that_cant_be_right_are_refused(file):
    path, scores = ("judge", "calibration"), TREE["judge"]["calibration"]
    for value in (None, "x", scores[:0], scores[::-1], scores[None], scores * float("nan"), scores.astype(int)):
        write_archive(file, "monitor", altered(TREE, path, value))
        with pytest.raises(WhyoodError, match="damaged"):
            Monitor.load(file)


def test_code_that_a_file_names_is_never_imported(file, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('ran', 'w')\n")
    monkeypatch.chdir(tmp_path)
    origin, detector = ("judge", "panel", "models", "backbone", "origin"), ("judge", "panel", "detectors", "knn")
    trees = [altered(TREE, (*origin, "kind"), kind) for kind in ("code", "architecture")]
    trees = [altered(tree, (*origin, "name"), "planted:build") for tree in trees]
    trees += [altered(TREE, (*detector, "name"), "planted:Own"), altered(TREE, (*detector, "builtin"), False)]
    for tree in trees:
        write_archive(file, "monitor", tree)
        with pytest.raises(WhyoodError):
            Monitor.load(file).score(NEW[0])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "version", "message"),
    [
        ("{}", "3", "format version '3'.*upgrade whyood"),
        ("[" * 60 + "]" * 60, "1", "over the limit of 50 deep"),
        ("[" * 100_000, "1", "damaged"),
        ('[{"bytes": [0, 6]}, {"bytes": [1, 5]}]', "1", "overlap"),
        ('{"bytes": [4, 3]}', "1", "outside"),
        ('{"pickle": "t0"}', "1", "unknown kind"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(file, text, version, message):
    with pytest.raises(WhyoodError, match=message):
        read_archive(write_raw(file, text, version=version), "monitor")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_TREE_BYTES", "MAX_ARRAYS"])
def test_what_couldnt_be_read_is_not_written(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 5)
    with pytest.raises(WhyoodError, match="over the limit of 5"):
        read_archive(FILE, "monitor")
    with pytest.raises(WhyoodError, match="over the limit of 5"):
        write_archive(tmp_path / "m", "monitor", TREE)
    assert not list(tmp_path.iterdir())

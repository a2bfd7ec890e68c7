"""The feature cache: what it saves, what tells entries apart, its bounds, and other runs and kills."""

import hashlib
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from whyood import Monitor
from whyood.ensemble.pipeline import open_pipeline
from whyood.errors import UsageError
from whyood.extraction import cache, codec
from whyood.extraction.cache import Cache, count_entries, get_cache_path
from whyood.images import Source, open_source
from whyood.models.network import Network
from whyood.models.options import ModelOptions
from whyood.models.runtime.devices import pick_device
from whyood.models.runtime.precision import is_native
from whyood.signals.detections import Detections


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WHYOOD_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def ran(monkeypatch):
    """Gives the number of images that have gone through a model since it was last called."""
    counts, run = [], Network.run

    def counted(self, pixels, *rest):
        counts.append(0 if pixels is self.synthetic else len(pixels))
        return run(self, pixels, *rest)

    monkeypatch.setattr(Network, "run", counted)
    return lambda: sum(counts.pop() for _ in counts[:])


def read(images, detectors="knn", model=None, **options):
    options = ModelOptions(model or toys.classifier(), **{"preprocess": toys.PREPROCESS} | options)
    return open_pipeline(detectors, options).read_for_fitting(images, thumbnails=True).store.signals


def fill(name, count, size=1000):
    """One run that looks up and stores `count` entries. Gives the number that it found."""
    found = 0
    with closing(Cache()) as opened:
        for key in (f"{name} {number}".encode() for number in range(count)):
            found += len(hit := opened.get([key]))
            opened.put([] if hit else [(key, bytes(size))])
    return found


def test_another_detector_or_rate_reruns_no_model(normal_folder, ran):
    def fit(detector, rate):
        monitor = Monitor(toys.classifier(), detector, false_alarm=rate, preprocess=toys.PREPROCESS)
        return monitor.fit(normal_folder, unseen=True).threshold_, ran()

    first = fit("knn", 0.05)
    assert first[1] == 150
    assert fit("knn", 0.05) == (first[0], 0)
    assert [fit(detector, 0.1)[1] for detector in ("mds", "energy")] == [0, 0]


def test_cached_signals_are_the_same_to_the_bit(new_folder, ran):
    first, again = (read(new_folder, ["code", "auto"]) for _ in range(2))
    assert ran() == 40
    assert all(map(torch.equal, first.list_model_outputs(), again.list_model_outputs(), strict=True))
    assert torch.equal(first.pixels, again.pixels) and list(first.thumbnails) == list(again.thumbnails)


def test_entries_follow_content_and_not_names(new_folder, tmp_path, ran):
    read(new_folder)
    copied = shutil.copytree(new_folder, tmp_path / "copied")
    toys.picture(7777).save(next(copied.rglob("*.png")))
    ran()
    read(copied)
    assert ran() == 1


def test_other_weights_code_preprocessing_or_precision_miss(new_folder, ran):
    nudged, recoded = toys.classifier(), toys.classifier()
    nudged.body[0].weight.data[0, 0, 0, 0] += 1e-6
    recoded.body[2] = torch.nn.Tanh()
    preprocess = toys.PREPROCESS + ",interpolation=bicubic"
    halved = [{"precision": "bfloat16"}] * is_native(torch.bfloat16, pick_device())  # else float32 stands in
    for change in ({}, {"model": nudged}, {"model": recoded}, {"preprocess": preprocess}, *halved):
        read(new_folder, **change)
        assert ran() == 40, change


def test_no_cache_and_a_limit_of_zero_write_nothing(new_folder, monkeypatch):
    read(new_folder, cache=False)
    monkeypatch.setenv("WHYOOD_CACHE_GB", "0")
    read(new_folder)
    assert not get_cache_path().exists()


def test_an_interrupted_run_picks_up_where_it_stopped(normal_folder, ran, monkeypatch):
    monkeypatch.setattr(Network, "images_per_call", 32)

    def until_interrupted():
        for number, sample in enumerate(open_source(normal_folder)):
            if number == 149:
                raise KeyboardInterrupt
            yield sample

    with pytest.raises(KeyboardInterrupt):
        read(Source("some", until_interrupted))
    saved = count_entries() // 5
    ran()
    resumed = read(normal_folder)
    assert saved >= 32 and saved + ran() == 150
    torch.testing.assert_close(resumed.features, read(normal_folder, cache=False).features)


def test_the_file_stays_within_its_limit_and_old_entries_go_first(monkeypatch):
    monkeypatch.setattr(cache, "_PENDING_BYTES", 50_000)
    monkeypatch.setenv("WHYOOD_CACHE_GB", "0.002")
    for name in "abcde":
        fill(name, 500)
        assert get_cache_path().stat().st_size < 2.05e6
    assert (fill("e", 500), fill("d", 500), fill("a", 500)) == (500, 500, 0)
    monkeypatch.setenv("WHYOOD_CACHE_GB", "0.0005")
    fill("f", 10)
    assert get_cache_path().stat().st_size < 0.52e6


def test_a_set_too_large_for_the_cache_keeps_what_fits(monkeypatch, caplog):
    monkeypatch.setattr(cache, "_PENDING_BYTES", 50_000)
    monkeypatch.setenv("WHYOOD_CACHE_GB", "0.001")
    with caplog.at_level(logging.INFO, "whyood"):
        hits = [fill("large", 2000) for _ in range(3)]
    assert hits[0] == 0 and 600 < hits[1] <= hits[2] < 1000
    assert caplog.text.count("The cache is full") == 3


WRITER = """
import hashlib, itertools, sys
from whyood.extraction import cache
cache._PENDING_BYTES = 200_000
opened = cache.Cache()
for number in itertools.count(int(sys.argv[1])):
    key = str(number).encode()
    assert opened.get([key]).get(key) in (None, hashlib.shake_128(key).digest(20_000))
    opened.put([(key, hashlib.shake_128(key).digest(20_000))])
    if number % 50 == 49:
        print(flush=True)
"""


def test_runs_that_overlap_and_are_killed_leave_it_whole():
    environment = os.environ | {"WHYOOD_CACHE_GB": "0.02"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(start)], **pipes) for start in (0, 0, 100)]
    try:
        for writer in writers:
            assert writer.stdout.readline() and writer.stdout.readline()
    finally:
        for writer in writers:
            writer.kill()
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [(b"", -signal.SIGKILL)] * 3
    with closing(sqlite3.connect(get_cache_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        rows = database.execute("SELECT key, value FROM entries").fetchall()
    assert len(rows) >= 150 and all(value == hashlib.shake_128(key).digest(20_000) for key, value in rows)


def test_a_damaged_or_unwritable_cache_stops_nothing(new_folder, whyood, monkeypatch, caplog):
    get_cache_path().parent.mkdir()
    get_cache_path().write_bytes(b"not a database" * 100)
    assert len(read(new_folder)) == 40 and "whyood cache --clear" in caplog.text
    assert whyood("cache").status == 1
    assert whyood("cache", "--clear").status == 0
    read(new_folder)
    assert count_entries() == 200
    monkeypatch.setenv("WHYOOD_CACHE", str(get_cache_path() / "below a file"))
    assert len(read(new_folder)) == 40


def test_the_command_shows_and_clears_it_while_it_is_open(whyood):
    fill("a", 1200)
    assert f"{get_cache_path()}: 1,200 entries" in whyood("cache").out
    assert get_cache_path().stat().st_mode & 0o077 == 0
    with closing(Cache()) as opened:
        assert ": 0 entries, 0 MB" in whyood("cache", "--clear").out
        opened.put([(b"key", b"value")])
    assert count_entries() == 1


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("WHYOOD_CACHE_GB", "lots")
    with pytest.raises(UsageError, match="WHYOOD_CACHE_GB"):
        Cache()


@given(
    st.lists(st.integers(0, 4), max_size=3), st.sampled_from([torch.float32, torch.bfloat16, torch.int8, torch.int64])
)
def test_records_come_back_as_they_went(shape, dtype):
    tensor = torch.arange(int(np.prod(shape))).view(shape[::-1]).permute([*range(len(shape))][::-1]).to(dtype)
    torch.testing.assert_close(codec.decode(codec.encode(tensor)), tensor)
    torch.testing.assert_close(codec.decode(codec.encode([tensor, tensor[None]])), [tensor, tensor[None]])


def test_bytes_and_detections_come_back_too():
    assert codec.decode(codec.encode(b"two\nlines")) == b"two\nlines"
    sent = Detections(np.array([[1, 2, 3, 4]], np.float32), np.array([7]), np.array([0.5], np.float32), (20, 10), 0.1)
    np.testing.assert_equal(vars(codec.decode(codec.encode(sent))), vars(sent))


@pytest.mark.parametrize("damage", ["zeroblob(length(value))", "substr(value, 1, 60)", "NULL", "'text'", "other"])
def test_a_damaged_value_is_never_believed_and_is_replaced(new_folder, ran, damage):
    expected = read(new_folder).features
    other = "(SELECT value FROM entries AS e WHERE e.rowid = entries.rowid + 5)"  # that of the next image
    with closing(sqlite3.connect(get_cache_path())) as database, database:
        database.execute(f"UPDATE entries SET value = {other if damage == 'other' else damage} WHERE rowid <= 10")
    ran()
    for computed in (2, 0):
        torch.testing.assert_close(read(new_folder).features, expected)
        assert ran() == computed


def test_a_damaged_file_is_closed_before_it_is_deleted(monkeypatch):
    get_cache_path().parent.mkdir()
    get_cache_path().write_bytes(b"not a database" * 100)
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1])
    cache.clear_cache()
    assert not get_cache_path().exists()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        opened[0].execute("SELECT 1")

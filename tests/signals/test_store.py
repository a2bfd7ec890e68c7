"""Signals on disk read as those in memory do, and stay out of memory."""

import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from whyood import Monitor, WhyoodError
from whyood.detectors import create_detector
from whyood.signals import disk_column
from whyood.signals import store as store_module
from whyood.signals.signals import Signals
from whyood.signals.store import Store


def signals(count):
    values = torch.arange(count * 12.0).view(count, 3, 2, 2)
    return Signals(
        features=values.flatten(1),
        maps=values.bfloat16().contiguous(memory_format=torch.channels_last),
        taps={"tap": [values.to(torch.int8), values[:, 0]]},
        paths=[str(row) for row in range(count)],
        thumbnails=[bytes([row]) * row for row in range(count)],
    )


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@given(st.lists(st.integers(0, 29), max_size=40), st.integers(1, 30), st.sampled_from([0, 200, 1 << 20]))
def test_any_rows_come_back_wherever_they_were_kept(rows, batch, memory):
    whole = signals(30)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk_column, "_MEMORY_BYTES", memory)
        patch.setattr(disk_column, "_RESIDENT_BYTES", 100)
        store = Store.collect(whole[start : start + batch] for start in range(0, 30, batch))
        for found in (store.take(rows), store.subset(rows).take(slice(None))):
            torch.testing.assert_close(found.list_model_outputs(), whole[rows].list_model_outputs())
            assert (found.paths, found.thumbnails) == (whole[rows].paths, whole[rows].thumbnails)
        assert [path for part in store.batches(7) for path in part.paths] == whole.paths


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reading_a_large_store_leaves_it_on_disk():
    store = Store.collect(Signals(features=torch.ones(256, 4096)) for _ in range(50))  # 210 MB
    shuffled, peaks = store.subset(torch.randperm(len(store))), []
    before = resident()
    for part in (store, shuffled):
        for batch in part.batches(64):
            assert batch.features.min() == 1
            peaks.append(resident())
    assert max(peaks) - before < 100e6


def test_a_full_disk_is_named(monkeypatch):
    def full():
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(disk_column, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(disk_column.tempfile, "TemporaryFile", full)
    with pytest.raises(WhyoodError, match="No space left on device; set TMPDIR"):
        Store.collect([signals(3)])


def test_a_fit_from_disk_is_the_fit_from_memory(normal_folder, new_folder, monkeypatch):
    def scores():
        monitor = Monitor(toys.classifier(), ["auto", "klm", "mds", "code:epochs=1"], preprocess=toys.PREPROCESS)
        return torch.tensor(monitor.fit(normal_folder, unseen=True).score(new_folder).to_pandas().score.to_numpy())

    expected = scores()
    for module, name in (
        (disk_column, "_MEMORY_BYTES"),
        (disk_column, "_RESIDENT_BYTES"),
        (store_module, "_LOGITS_IN_MEMORY"),
    ):
        monkeypatch.setattr(module, name, 1)
    torch.testing.assert_close(scores(), expected, rtol=1e-4, atol=1e-4)


def test_code_learns_a_thousand_classes_from_disk(monkeypatch):
    monkeypatch.setattr(disk_column, "_MEMORY_BYTES", 0)
    maps = torch.rand(3000, 16, 4, 4, generator=torch.Generator().manual_seed(0))
    store = Store.collect([Signals(maps=maps, labels=torch.arange(3000) % 1000)])
    detector = create_detector("code:epochs=1,start=random").fit(store)
    assert detector.kernels_.shape == (1000, 4, 16) and detector.kernels_.isfinite().all()


def test_a_column_that_changes_shape_is_named():
    with pytest.raises(WhyoodError, match=r"features .*\(4,\).*\(5,\)") as raised:
        Store.collect([Signals(features=torch.zeros(2, width)) for width in (4, 5)])
    assert "preprocessed" not in str(raised.value)

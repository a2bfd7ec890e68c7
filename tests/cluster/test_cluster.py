"""On a real cluster of two nodes, results are the local ones, whatever dies on the way."""

import json
import os
import shutil
import signal
import socket
import sys
import time
from dataclasses import replace
from functools import partial
from importlib import import_module

import pandas as pd
import pytest
import torch

from tests import toys
from whyood import Monitor, WhyoodError
from whyood.cluster import join_cluster
from whyood.detectors import statistics
from whyood.detectors.code import sharing
from whyood.ensemble.pipeline import open_pipeline
from whyood.extraction.extractor import Extractor
from whyood.extraction.plan import ExtractionPlan
from whyood.images import open_source
from whyood.models.options import ModelOptions
from whyood.signals.signals import Tap

pytestmark = pytest.mark.ray

MODEL = ["--model", "tests.toys:classifier", "--preprocess", toys.PREPROCESS, "--no-cache"]


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=2e-3, atol=1e-5)


@pytest.fixture
def nothing_local(monkeypatch):
    """Call it, and this process can no longer decode images, sum a covariance or learn patterns."""

    def refuse(*_):
        raise AssertionError("this ran in the driver")

    def start():
        for owner, name in (
            (ExtractionPlan, "prepare"),
            (statistics.Moments, "update"),
            (sharing.readers, "make_reader"),
        ):
            monkeypatch.setattr(owner, name, refuse)

    return start


def test_fit_and_score_give_the_local_results(cluster, normal_folder, new_folder, tmp_path, monkeypatch, nothing_local):
    new = shutil.copytree(new_folder, tmp_path / "new")
    (new / "red" / "broken.png").write_bytes(b"not an image")
    detectors = ["mds", "vim:d=2", "react", "gram", "odin", "code:epochs=2", "code:epochs=1,augment=true"]

    def results(**options):
        monitor = Monitor(toys.classifier(), detectors, preprocess=toys.PREPROCESS, cache=False, **options)
        return monitor.fit(normal_folder, unseen=True).score(new, explain=0).to_pandas()

    expected = results()
    monkeypatch.setattr(
        statistics, "_split_into_shards", lambda batches: (halves for b in batches for halves in _halves(b))
    )
    monkeypatch.setattr(sharing, "_LEAST_IMAGES", 1)
    nothing_local()
    same(results(ray=cluster.address), expected)
    assert expected.error.notna().sum() == 1 and expected.is_ood.sum() >= 10


def _halves(batch):
    return [[tuple(part if part is None else part[start::2].clone() for part in batch)] for start in (0, 1)]


def test_the_commands_take_an_address(cluster, whyood, normal_folder, new_folder, tmp_path):
    def tables(name, *ray):
        monitor, folder = tmp_path / f"{name}.whyood", tmp_path / name
        sets = ["--train", normal_folder, "--id", new_folder / "red", "--ood", new_folder / "odd"]
        for command in (
            ["fit", normal_folder, "--unseen", "-o", monitor],
            ["score", monitor, new_folder, "-o", tmp_path / f"{name}.csv"],
            ["evaluate", *sets, "--detector", "knn", "-o", folder],
        ):
            ran = whyood(*command, *MODEL, *ray)
            assert ran.status == 0, ran.err
        return pd.read_csv(tmp_path / f"{name}.csv"), pd.read_csv(folder / "scores.csv")

    for found, expected in zip(tables("spread", "--ray", cluster.address), tables("local"), strict=True):
        same(found, expected)


def extract(source, taps=(), **options):
    pipeline = open_pipeline("knn", ModelOptions(toys.classifier(), preprocess=toys.PREPROCESS, **options))
    return Extractor(replace(pipeline.plan, taps=taps), pipeline.models).run(source)


def _noted(folder, kill, maps):
    """A tap that notes which node it runs on. Once, in the middle of the run, it kills its own worker."""
    import ray

    with (folder / ray.get_runtime_context().get_node_id()).open("a") as note:
        note.write("." * len(maps))
    if kill and sum(path.stat().st_size for path in folder.iterdir()) > 100:
        try:
            (folder / "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            pass
    time.sleep(0.01)
    return maps.mean((2, 3))


@pytest.mark.parametrize("victim", ["worker", "node"])
def test_a_kill_in_mid_run_loses_and_repeats_no_row(cluster, tmp_path, monkeypatch, victim):
    from whyood.cluster import spreading

    monkeypatch.setattr(spreading, "_TASKS_EACH", 3)
    source = open_source(toys.pictures(400, 5000)[0])
    taps = [Tap("noted", partial(_noted, tmp_path, victim == "worker"), (0,))]
    found = []
    for batch in extract(source, taps, cache=False, ray=cluster.address):
        found.append(batch.signals)
        if victim == "node" and len(found) == 1:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    expected = [batch.signals.features for batch in extract(source, cache=False)]
    assert [path for signals in found for path in signals.paths] == [f"[{row}]" for row in range(400)]
    torch.testing.assert_close(torch.cat([signals.features for signals in found]), torch.cat(expected))
    notes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    if victim == "worker":
        assert notes.pop("killed") == 0 and sum(notes.values()) > 400
    assert len(notes) == 2


def test_only_what_the_cache_lacks_is_sent(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("WHYOOD_CACHE", str(tmp_path / "cache"))
    (notes := tmp_path / "notes").mkdir()
    taps = [Tap("noted", partial(_noted, notes, False), (0,), cached=True)]
    images = toys.pictures(70, 9000)[0]
    for count in (40, 70, 70):
        batches = extract(open_source(images[:count]), taps, ray=cluster.address)
        assert sum(len(batch.signals) for batch in batches) == count
        assert sum(path.stat().st_size for path in notes.iterdir()) == count


def test_a_model_in_a_file_that_workers_lack_and_a_file_of_detections_go_along(cluster, tmp_path, monkeypatch):
    code = "from torch.nn import *\nclass Own(Conv2d): ...\ndef make(): return Sequential(Own(3, 4, 8, 8), Flatten())"
    (tmp_path / "only_here.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    files = sorted(toys.write_folder(tmp_path / "images", 9).rglob("*.png"))
    boxes = {
        "images": [{"id": number, "file_name": file.name} for number, file in enumerate(files)],
        "categories": [{"id": 1, "name": "spot"}],
        "annotations": [{"image_id": number, "category_id": 1, "bbox": [number, 0, 9, 9]} for number in range(9)],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    options = ModelOptions(
        "only_here:make", preprocess="size=16", detections=tmp_path / "boxes.json", ray=cluster.address
    )
    signals = open_pipeline(["knn", "vcn"], options).read_for_scoring(files).store.signals
    assert signals.features.shape == (9, 16) and [found.boxes[0, 0] for found in signals.objects] == list(range(9))


def test_a_workers_error_is_one_line(cluster):
    with pytest.raises(WhyoodError, match=r"^a Ray worker failed: ZeroDivisionError: division by zero$"):
        list(join_cluster(cluster.address).map(lambda task: 1 / (task - 2), [1, 2, 3]))
    with pytest.raises(WhyoodError, match="has no GPU"):
        join_cluster(cluster.address, "cuda")


@pytest.mark.parametrize("address", ["local", "ray://host:10001", "host", "host:99999"])
def test_no_cluster_is_ever_started(address):
    with pytest.raises(WhyoodError, match="HOST:PORT of a running cluster"):
        join_cluster(address)


def test_a_closed_port_and_a_missing_extra_are_named(cluster, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    with socket.socket() as unopened:
        unopened.bind(("127.0.0.1", 0))
        with pytest.raises(WhyoodError, match=r"can't join the Ray cluster at 127\.0\.0\.1.*refused"):
            join_cluster(f"127.0.0.1:{unopened.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(WhyoodError, match=r"whyood\[ray\]"):
        join_cluster("auto")


def test_a_package_that_pip_put_on_the_path_is_not_sent_by_value(tmp_path, monkeypatch):
    from whyood.cluster import shipping

    for folder, name in (("installed", "their_package"), ("project", "my_code")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.py").write_text("def answer(): return 'the body'")
        monkeypatch.syspath_prepend(tmp_path / folder)
    (tmp_path / "installed/their_package-1.dist-info").mkdir()
    (tmp_path / "installed/their_package-1.dist-info/RECORD").write_text("their_package.py,,")
    shipping._list_install_folders.cache_clear()
    packed = [shipping.pack_work(import_module(name).answer) for name in ("their_package", "my_code")]
    assert [b"the body" in part for part in packed] == [False, True]

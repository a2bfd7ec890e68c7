"""A monitor keeps the precision that it was fitted in on any machine, or says what to do."""

import pytest
import torch

from tests import toys
from tests.support import data
from whyood import Monitor
from whyood.images import decode
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.options import ModelOptions
from whyood.models.runtime import devices, eager
from whyood.models.runtime.devices import relative_error
from whyood.models.runtime.onednn import fuse

pytestmark = pytest.mark.skipif(not fuse.is_available(torch.device("cpu")), reason="this torch has no oneDNN")


@pytest.fixture(scope="module")
def half(normal_folder, tmp_path_factory):
    """A saved bfloat16 monitor."""
    monitor = Monitor(toys.classifier(), "mds", preprocess=toys.PREPROCESS, precision="bfloat16", cache=False)
    monitor.fit(normal_folder, unseen=True).save(path := tmp_path_factory.mktemp("half") / "monitor")
    return path


def without_bfloat16(monkeypatch):
    for module in (devices, fuse, eager):
        monkeypatch.setattr(module, "is_native", lambda dtype, device: dtype == torch.float32)


def scores(path, images, **options):
    monitor = Monitor.load(path, toys.classifier(), cache=False, **options)
    return torch.tensor(monitor.score(images).to_pandas().score.to_numpy())


def test_a_processor_without_bfloat16_gives_the_same_scores(half, new_folder, monkeypatch, caplog):
    expected = scores(half, new_folder)
    without_bfloat16(monkeypatch)
    found = scores(half, new_folder)
    assert not caplog.text
    exact = scores(half, new_folder, precision="float32")
    assert "fitted in bfloat16 and now runs in float32" in caplog.text and "leave --precision out" in caplog.text
    assert (found - expected).abs().median() < 0.2 * (exact - expected).abs().median()


def test_a_machine_that_can_not_keep_the_precision_says_what_to_do(half, monkeypatch, caplog):
    without_bfloat16(monkeypatch)
    monkeypatch.setattr(fuse, "is_available", lambda device: False)
    Monitor.load(half, toys.classifier())
    assert "fit again with --precision float32" in caplog.text


def test_a_float32_monitor_stays_in_float32(toy_monitor, tmp_path):
    toy_monitor.save(tmp_path / "monitor")
    assert (
        Monitor.load(tmp_path / "monitor", toys.classifier())._models.open(with_finder=False).network.dtype
        == torch.float32
    )


@pytest.mark.download
def test_rounding_in_float32_kernels_reproduces_a_real_models_bfloat16(data_root, monkeypatch):
    backbone = open_backbone("timm/resnet18.a1_in1k", precision="bfloat16", device="cpu")
    images = data.images("imagenette/test.parquet", most=4)
    pixels = torch.stack([backbone.network.preprocess(decode(sample.data).image) for sample in images])
    expected, state = backbone.network.run(pixels).features, backbone.state()
    without_bfloat16(monkeypatch)
    moved = restore_backbone(state, ModelOptions(device="cpu")).network
    exact = moved.features(moved.normalise(pixels))
    assert relative_error(moved.run(pixels).features, expected) < 0.4 * relative_error(exact, expected) < 0.02

"""What needs a real NVIDIA GPU. tests/models/runtime/test_gpus.py simulates the failures."""

import numpy as np
import pytest
import torch

from tests import toys
from tests.stored.monitors import FOLDER, MONITORS
from tests.support import data
from tests.support.classifiers import CIFAR_PREPROCESS, cifar_resnet
from whyood import Monitor
from whyood.models.backbone import open_backbone
from whyood.models.runtime.fingerprints import relative_error

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]


@pytest.fixture(scope="module")
def cifar(data_root):
    """Normal images to fit on, and new ones of which half are unusual."""
    normal = list(data.images("cifar10/test.parquet", most=500))
    new = [*normal[400:], *data.images("cifar100/test.parquet", most=100)]
    return [sample.data for sample in normal[:400]], [sample.data for sample in new]


def fit_guard(images, device, detectors):
    return Monitor(cifar_resnet(), detectors, preprocess=CIFAR_PREPROCESS, device=device).fit(images, unseen=True)


def test_every_detector_gives_the_processors_scores(cifar):
    on_cpu, on_gpu = (fit_guard(cifar[0], device, "all") for device in ("cpu", "cuda"))
    assert {"odin", "adascale", "code", "fnrd", "gram", "patch"} <= set(on_gpu.columns_)
    assert "on cuda" in on_gpu.facts_["Model"]
    expected, found = (monitor.score(cifar[1]).to_pandas() for monitor in (on_cpu, on_gpu))
    for column in expected.filter(like="score"):
        assert expected[column].corr(found[column]) > 0.99, column
    assert (expected.is_ood == found.is_ood).mean() > 0.98


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_guard_moves_between_the_gpu_and_the_processor(cifar, devices, tmp_path):
    monitor = fit_guard(cifar[0], devices[0], None)
    monitor.save(tmp_path / "guard")
    moved = Monitor.load(tmp_path / "guard", cifar_resnet(), device=devices[1])
    assert moved.score(cifar[1]).scores == pytest.approx(monitor.score(cifar[1]).scores, abs=0.01)


@pytest.mark.download
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_the_default_keeps_its_verdicts_on_the_other_device(data_root, devices, tmp_path):
    normal = data.images("imagenette/train.parquet", most=200)
    new = [*data.images("imagenette/test.parquet", most=60), *data.images("imagewoof/test.parquet", most=40)]
    new = [sample.data for sample in new]
    monitor = Monitor(device=devices[0]).fit(normal)
    assert f"on {devices[0]}" in monitor.facts_["Model"]
    monitor.save(tmp_path / "default")
    moved, expected = Monitor.load(tmp_path / "default", device=devices[1]), monitor.score(new)
    assert (moved.score(new).rejected == expected.rejected).mean() >= 0.98
    assert expected.rejected[60:].mean() > 0.7


def test_explanations_that_take_gradients_run_there(cifar):
    monitor = fit_guard(cifar[0], "cuda", "code")
    assert [finding.detector for finding in monitor.explain(cifar[1][-1]).findings] == ["code"]


def test_a_stored_monitor_scores_the_same_there():
    file, new = FOLDER / "version_1/guard.whyood", MONITORS["guard"].images()[2]
    on_cpu, on_gpu = (Monitor.load(file, toys.Net(), device=device).score(new).scores for device in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3, abs=1e-3)


def test_a_model_on_the_gpu_is_left_there_and_its_outputs_are_taken(normal_folder):
    model = toys.classifier().cuda()
    monitor = Monitor(model, preprocess=toys.PREPROCESS, device="cpu").fit(normal_folder, unseen=True)
    assert next(model.parameters()).is_cuda
    images = toys.pictures(6, 2000)[0]
    features = model.features(toys.inputs(images).cuda())
    found = monitor.score(features=features, logits=model.head(features)).scores
    assert found == pytest.approx(monitor.score(images).scores, abs=0.1)


def test_a_full_gpu_gets_smaller_batches(data_root, caplog):
    caplog.set_level("INFO", "whyood")
    network = open_backbone(cifar_resnet(), preprocess="size=224", device="cuda").network
    pixels = torch.from_numpy(np.random.default_rng(0).integers(256, size=(64, 3, 224, 224), dtype=np.uint8))
    expected = network.run(pixels).features
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 200e6  # one layer's output for all 64 images takes more
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        found = network.run(pixels).features
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in caplog.text
    assert relative_error(found, expected) < 1e-3

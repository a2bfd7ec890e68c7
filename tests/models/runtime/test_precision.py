"""Which precision a model gets, and that a monitor keeps its threshold on another machine."""

import logging
import shutil

import pandas as pd
import pytest
import torch

from tests import toys
from tests.stored.monitors import FOLDER, MONITORS
from tests.support import data
from whyood import Monitor, UsageError, WhyoodError
from whyood.images import decode
from whyood.models.backbone import load_backbone, open_backbone
from whyood.models.loading.hub import fetch_model
from whyood.models.options import ModelOptions
from whyood.models.runtime import eager, precision
from whyood.models.runtime.precision import pick_hardware

RESNET = "timm/resnet18.a1_in1k"


@pytest.fixture
def without_bfloat16(monkeypatch):
    for module in (precision, eager):
        monkeypatch.setattr(module, "is_native", lambda dtype, device: dtype == torch.float32)


@pytest.mark.download
def test_only_a_published_model_is_in_int8_by_default(tmp_path):
    published = open_backbone(RESNET, device="cpu").network
    assert published.dtype == torch.int8
    torch.save(published.module.state_dict(), tmp_path / "weights.pt")
    shutil.copytree(fetch_model(RESNET)[0], tmp_path / "classifier")
    for options in (
        {"model": RESNET, "weights": tmp_path / "weights.pt"},
        {"model": tmp_path / "classifier"},
        {"model": published.module, "preprocess": "imagenet"},
    ):
        assert open_backbone(**options, device="cpu").network.dtype == torch.float32
    assert load_backbone(ModelOptions(RESNET, device="cpu"), allow_int8=False).network.dtype != torch.int8


@pytest.mark.download
def test_fit_says_what_ran_the_model(whyood, normal_folder, tmp_path):
    command = "fit", normal_folder, "-o", tmp_path / "monitor", "--device", "cpu"
    assert "dinov2-small, in int8, run by ONNX Runtime on cpu" in "".join(whyood(*command)[1:])
    own = "--model", "tests.toys:classifier", "--preprocess", toys.PREPROCESS, "--unseen"
    assert "in float32, run by PyTorch on cpu" in "".join(whyood(*command, *own)[1:])


@pytest.mark.download
def test_a_processor_without_bfloat16_gives_a_bfloat16_monitors_verdicts(without_bfloat16, caplog):
    file = FOLDER / "version_1/default_bfloat16.whyood"
    with caplog.at_level(logging.WARNING):
        found = Monitor.load(file, device="cpu").score(MONITORS[file.stem].images()[2]).to_pandas()
    expected = pd.read_csv(file.with_suffix(".csv"))
    assert found.is_ood.tolist() == expected.is_ood.tolist() and not caplog.text
    assert found.score.tolist() == pytest.approx(expected.score.tolist(), rel=0.1, abs=0.1)


@pytest.mark.download
def test_forcing_another_precision_on_an_int8_monitor_warns(normal_folder, tmp_path, caplog):
    Monitor(RESNET, "knn", device="cpu").fit(normal_folder).save(tmp_path / "monitor")
    Monitor.load(tmp_path / "monitor", precision="float32")
    assert "fitted in int8 and now runs in float32" in caplog.text and "leave --precision out" in caplog.text


@pytest.mark.parametrize(
    ("device", "generation", "saved", "expected"),
    [
        ("cuda", 9, torch.int8, ("cpu", torch.int8)),
        ("mps", 0, torch.int8, ("cpu", torch.int8)),
        ("cuda", 9, torch.float32, ("cuda", torch.float32)),
        ("cuda", 9, torch.bfloat16, ("cuda", torch.bfloat16)),
        ("cuda", 7, torch.bfloat16, ("cuda", torch.float32)),
        ("cpu", 0, torch.float16, ("cpu", torch.float32)),
    ],
)
def test_a_saved_monitor_runs_where_its_threshold_holds(device, generation, saved, expected, monkeypatch, caplog):
    monkeypatch.setattr(precision, "pick_device", lambda name: torch.device(device))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    picked, dtype = pick_hardware("auto", "auto", saved)
    assert (picked.type, dtype) == expected
    assert ("runs on the CPU" in caplog.text) == (saved == torch.int8)


@pytest.mark.download
def test_a_float_models_outputs_are_taken_by_an_int8_monitor_only_where_its_threshold_holds(data_root, tmp_path):
    exact = open_backbone(RESNET, precision="float32", device="cpu").network
    photos = [decode(sample.data).image for sample in data.images("imagenette/train.parquet", per_class=10)]
    guard = Monitor(RESNET, "energy", device="cpu").fit(photos[:60], unseen=True)
    features = exact.run(torch.stack([exact.preprocess(photo) for photo in photos[60:]])).features
    from_images, from_features = guard.score(photos[60:]).scores, guard.score(features=features).scores
    assert abs((from_features - from_images).mean()) < 0.15 * from_images.std()

    bottles = data_root / "data/defects/mvtec_bottle/train"
    guard = Monitor(RESNET, "mds", device="cpu").fit(bottles, unseen=True)
    guard.save(tmp_path / "guard")
    for monitor in (guard, Monitor.load(tmp_path / "guard")):
        with pytest.raises(UsageError, match='precision="float32"'):
            monitor.score(features=features)


@pytest.mark.download
def test_an_int8_monitor_is_refused_where_its_model_can_not_be_converted(converted_folder, monkeypatch):
    monkeypatch.setattr("whyood.models.runtime.onnx._convert_model", lambda *_: 1 / 0)
    with pytest.raises(WhyoodError, match="can't run in int8 here"):
        Monitor.load(FOLDER / "version_1/default_int8.whyood")

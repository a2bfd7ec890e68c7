"""An exported monitor gives the monitor's own scores and verdicts, with ONNX Runtime and Pillow alone."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import whyood as package
from tests import toys
from tests.stored.monitors import FOLDER
from tests.support import data
from whyood import Monitor, NotFittedError, UnsuitedError
from whyood.detectors import DETECTORS, Detector
from whyood.images import decode
from whyood.models.converted.session import Session

REFUSED = {"odin", "adascale", "vcn"}
VARIANTS = ["auto:local=false", "code:top_class=true", "knn:k=5,metric=cosine", "ash:variant=b", "patch:detail=0.5"]
MANUAL = Path(__file__).parents[2] / "docs" / "export.md"


def fit(folder, detectors=None, **options):
    return Monitor(toys.classifier(), detectors, preprocess=toys.PREPROCESS).fit(folder, unseen=True, **options)


def run(file, images):
    session = Session(file.read_bytes())
    rows = [session({"image": torch.from_numpy(np.array(image))}) for image in images]
    return {name: torch.stack([row[name] for row in rows]).numpy() for name in rows[0]}


def compare(monitor, images, file, tolerance=1e-3):
    monitor.export(file)
    found, expected = run(file, images), monitor.score(images, explain=0).to_pandas()
    assert found["score"] == pytest.approx(expected.score.to_numpy(), abs=tolerance * expected.score.std())
    assert found["p_value"] == pytest.approx(expected.p_value.to_numpy(), abs=0.03)
    assert found["is_ood"].tolist() == expected.is_ood.tolist()
    return found


@pytest.fixture(scope="module")
def images(new_folder):
    return [Image.open(path).convert("RGB") for path in sorted(new_folder.rglob("*.png"))]


@pytest.mark.parametrize("detector", [*sorted(set(DETECTORS) - REFUSED), *VARIANTS])
def test_every_detector_is_exported(detector, normal_folder, images, tmp_path):
    found = compare(fit(normal_folder, detector), images, tmp_path / "monitor.onnx")
    assert ("heat" in found) == (detector in ("auto", "patch", "patch:detail=0.5"))


def test_several_detectors_with_a_heat_map(normal_folder, images, tmp_path):
    monitor = fit(normal_folder, ["energy", "patch", "mds"])
    found = compare(monitor, images, tmp_path / "monitor.onnx")
    assert 0 < found["is_ood"].sum() < len(images)
    (region,) = (finding.evidence for finding in monitor.explain(images[3]).findings if finding.detector == "patch")
    assert found["heat"][3] == pytest.approx(region.heat, abs=0.01)


def test_a_new_rate_is_exported(normal_folder, images, tmp_path):
    monitor = fit(normal_folder, "mds").recalibrate(false_alarm=0.5)
    found = compare(monitor, images, tmp_path / "monitor.onnx")
    assert ((found["p_value"] > 0.05) & found["is_ood"]).any()
    facts = {entry.key: entry.value for entry in onnx.load(tmp_path / "monitor.onnx").metadata_props}
    assert (float(facts["false_alarm"]), float(facts["threshold"])) == (0.5, monitor.threshold_)


@pytest.mark.parametrize("detector", ["odin", "adascale"])
def test_a_detector_that_runs_the_model_again_is_refused_by_name(detector, normal_folder, tmp_path):
    with pytest.raises(UnsuitedError, match=f"since {detector} runs the model again"):
        fit(normal_folder, ["msp", detector]).export(tmp_path / "monitor.onnx")
    assert not list(tmp_path.iterdir())


def test_vcn_is_refused_before_its_model_is_opened(whyood, tmp_path):
    ran = whyood("export", FOLDER / "version_1/vcn.whyood", "-o", tmp_path / "monitor.onnx")
    assert ran.status == 1 and "vcn needs an object detector" in ran.err


@dataclass
class Length(Detector):
    in_numpy: bool = False

    def _score(self, signals):
        return np.linalg.norm(signals.features.numpy(), axis=1) if self.in_numpy else signals.features.norm(dim=1)


def test_your_own_detector_is_exported_if_it_is_written_in_torch(normal_folder, images, tmp_path, capfd):
    compare(fit(normal_folder, Length()), images, tmp_path / "monitor.onnx")
    before = (tmp_path / "monitor.onnx").read_bytes()
    with pytest.raises(UnsuitedError, match="since length doesn't convert"):
        fit(normal_folder, ["msp", Length(in_numpy=True)]).export(tmp_path / "monitor.onnx")
    assert (tmp_path / "monitor.onnx").read_bytes() == before
    assert capfd.readouterr() == ("", "")


def test_an_unfitted_monitor_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        Monitor().export(tmp_path / "monitor.onnx")


def test_the_command_replaces_only_its_own_files_and_writes_no_path(whyood, saved, normal_folder, tmp_path):
    file = tmp_path / "monitor.onnx"
    assert [whyood("export", *saved, "-o", file).status for _ in range(2)] == [0, 0]
    onnx.checker.check_model(file, full_check=True)
    for folder in (normal_folder, Path(package.__file__).parent, sys.prefix):
        assert str(folder).encode() not in file.read_bytes()
    onnx.save(onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch"), file)
    ran = whyood("export", *saved, "-o", file)
    assert ran.status == 2 and "exported monitor" in ran.err


def test_the_manuals_program_runs_without_torch(toy_monitor, new_folder, tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    assert len([line for line in program.splitlines() if line]) <= 10
    toy_monitor.export(tmp_path / "rooms.onnx")
    shutil.copy(next(new_folder.glob("odd/*")), tmp_path / "17.jpg")
    barred = "import sys; sys.modules.update(dict.fromkeys(['torch', 'whyood', 'onnx', 'scipy']))\n"
    printed = subprocess.check_output([sys.executable, "-c", barred + program], cwd=tmp_path, text=True).split()
    (row,) = toy_monitor.score(tmp_path / "17.jpg").to_pandas().itertuples()
    assert [*map(float, printed[:2]), printed[2]] == [pytest.approx(row.score, rel=1e-4), row.p_value, "True"]


@pytest.mark.download
@pytest.mark.parametrize(("model", "detectors"), [(None, None), ("timm/resnet18.a1_in1k", ["auto", "code"])])
def test_a_real_model_in_int8_rounds_as_it_does_in_the_monitor(model, detectors, data_root, tmp_path):
    normal = data.images("imagenette/train.parquet", ["church", "tench"], 25)
    monitor = Monitor(model, detectors, precision="int8").fit(normal)
    photos = [decode(sample.data).image for sample in data.images("imagenette/test.parquet", per_class=1)]
    photos += [photos[0].resize(size) for size in ((500, 375), (300, 700), (2000, 1500))]
    assert "heat" in compare(monitor, photos, tmp_path / "monitor.onnx", 0.005)

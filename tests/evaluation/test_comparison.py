import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import Compose, Normalize, ToTensor

from tests import toys
from tests.evaluation.layouts import picture
from whyood.detectors import Detector
from whyood.ensemble.ensemble import Ensemble
from whyood.errors import UsageError, WhyoodError
from whyood.evaluation import Evaluation, evaluate, fitted_run, perturb
from whyood.evaluation.comparison import make_default_names
from whyood.extraction.image_set import ImageSet
from whyood.models.network import Network
from whyood.signals.signals import Need


@dataclass
class Darkness(Detector):
    """Its confidence is the mean pixel times `gain`, so its curves are known beforehand."""

    gain: float = 1.0
    needs = Need.PIXELS

    def _score(self, signals):
        return -self.gain * signals.pixels.float().mean((1, 2, 3))


@dataclass
class Taught(Detector):
    uses_ood = True

    def _fit(self, data):
        self.direction_ = self.context.ood.gather("features").mean(0) - data.gather("features").mean(0)

    def _score(self, signals):
        return signals.features @ self.direction_


def counted(monkeypatch, owner, name, size=lambda *_: 1):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: (calls.append(size(*a)), original(*a, **k))[1])
    return calls


def test_the_command_ranks_detectors_and_writes_tables_that_agree(whyood, folders, model_flags, tmp_path):
    name = "=1+1<script>$x^$"
    sets = ["--near", folders["new"], "--far", f"{name}={folders['noise']}".removeprefix("=")]
    detectors = ["--detector", "msp", "--detector", "knn:k=1", "--detector", "knn:k=5"]
    status, out, _ = whyood(
        "evaluate",
        "--train",
        folders["train"],
        "--id",
        folders["test"],
        *sets,
        *detectors,
        *model_flags,
        "-o",
        tmp_path,
    )
    assert status == 0
    table, summary, scores = (pd.read_csv(tmp_path / f"{file}.csv") for file in ("metrics", "summary", "scores"))
    assert table[["ood", "group"]].values.tolist() == [["new", "near"], [name[1:], "far"]] * 3
    for row in table.itertuples():
        own = scores[scores.set.isin(["id", row.ood])]
        assert row.auroc == pytest.approx(roc_auc_score(own.set != "id", own[f"score_{row.detector}"]))
        assert row.auroc_low <= row.auroc <= row.auroc_high
    assert [line.split()[0] for line in out.splitlines()[1:]] == summary.detector.tolist()
    assert summary.auroc.is_monotonic_decreasing and summary.auroc[0] == 1
    page = (tmp_path / "report.html").read_text()
    assert page.count('class="plot"') == 6 and "&lt;script&gt;$x^$" in page and "<script>" not in page


def test_group_figures_are_plain_means_over_sets():
    sets = {"id": [0, 2], "a": [1], "b": [3, 3, 3], "c": [-1]}
    result = Evaluation.of({name: {"d": own} for name, own in sets.items()}, {"a": "near", "b": "near", "c": "far"})
    assert result.summary.loc[0, ["auroc", "auroc_near", "auroc_far"]].tolist() == [0.5, 0.75, 0]


def test_every_detector_shares_one_pass(folders, model, monkeypatch):
    images = counted(monkeypatch, Network, "run", lambda own, pixels, *_: len(pixels) * (pixels is not own.synthetic))
    result = evaluate(folders["train"], folders["test"], folders["noise"], detectors="all", cache=False, **model)
    assert sum(images) == 60 + 12 + 8
    assert {"code", "odin", "gram", "vim"} < set(result.metrics.detector)
    assert result.accuracy == 1 and any(note.startswith("Left out vcn") for note in result.notes)


@pytest.mark.parametrize(("original", "copy"), [("train", "test"), ("train", "noise"), ("test", "noise")])
def test_an_image_in_two_splits_is_found_by_content(folders, model, tmp_path, original, copy):
    own = {name: shutil.copytree(folders[name], tmp_path / name) for name in ("train", "test", "noise")}
    Image.open(next(own[original].glob("*/*"))).save(next(own[copy].iterdir()) / "twin.bmp")
    with pytest.raises(WhyoodError, match=rf"{copy} shares 1 of .* with .*{original} \(.*twin.bmp is .*png\)"):
        evaluate(*own.values(), detectors="mds", **model)
    result = evaluate(*own.values(), detectors="mds", drop_shared=True, **model)
    assert result.metrics.loc[0, ["id_images", "ood_images"]].tolist() == [12, 8]
    assert not result.scores.path.str.contains("twin").any()


def test_an_unreadable_image_is_listed_and_not_counted(whyood, folders, model_flags, tmp_path):
    noise = shutil.copytree(folders["noise"], tmp_path / "a=b")
    (noise / "broken.jpg").write_bytes(b"no")
    sets = ["--train", folders["train"], "--id", folders["test"], "--ood", noise, folders["new"]]
    status, _, said = whyood("evaluate", *sets, "--detector", "mds", *model_flags, "-o", tmp_path / "out")
    assert status == 3 and "broken.jpg" in said
    assert pd.read_csv(tmp_path / "out/metrics.csv")[["ood", "ood_images"]].values.tolist() == [["a=b", 8], ["new", 6]]
    assert pd.read_csv(tmp_path / "out/errors.csv").path.tolist() == [str(noise / "broken.jpg")]


def test_loaders_of_model_inputs_give_the_same_figures_as_files(folders, model):
    inputs = Compose([ToTensor(), Normalize(0.5, 0.25)])
    sets = [folders[name] for name in ("train", "test", "new")]
    loaders = [DataLoader(ImageFolder(folder, inputs), 7, shuffle=True) for folder in sets]
    loaded = evaluate(*loaders, detectors="mds", preprocessed=True, **model).scores.score_mds
    assert sorted(loaded) == pytest.approx(sorted(evaluate(*sets, detectors="mds", **model).scores.score_mds), rel=1e-2)
    assert evaluate(*sets, detectors="mds", labels="none", **model).accuracy is None


def test_a_detector_that_learns_from_examples_is_marked(folders, model):
    sets = [folders[name] for name in ("train", "test", "new")]
    result = evaluate(*sets, examples=folders["noise"], detectors=[Taught(), "mds"], **model)
    assert result.metrics.uses_ood.tolist() == [True, False]
    with pytest.raises(WhyoodError, match="shares 6 of its 6"):
        evaluate(*sets, examples=folders["new"], detectors=Taught(), **model)
    with pytest.raises(UsageError, match="none of these detectors learns"):
        evaluate(*sets, examples=folders["noise"], detectors="mds", **model)


def test_sets_need_distinct_names(folders, model):
    assert make_default_names(["a/x/test.parquet", "b/y/test.npz"]) == ["x/test", "y/test"]
    with pytest.raises(UsageError, match="two sets are called 'new'"):
        evaluate(folders["train"], folders["test"], near=folders["new"], far={"new": folders["noise"]}, **model)
    with pytest.raises(UsageError, match="one or more sets"):
        evaluate(folders["train"], folders["test"], **model)


def test_perturb_marks_strong_wrong_and_flat_curves(folders, model, tmp_path):
    once = (picture(2, number) for number in range(70, 73))
    detectors = [Darkness(-1.0), Darkness(0.0), Darkness(2.0)]
    result = perturb(folders["train"], once, detectors=detectors, perturbations=["Brightness"], **model)
    assert result.srcc.verdict.tolist() == ["wrong", "flat", "strong"]
    assert result.summary.mean_signed_srcc.tolist() == pytest.approx([1, 0, -1])
    full = np.mean([picture(2, number) for number in range(70, 73)])
    assert result.curves.confidence.tolist()[-10:] == pytest.approx(2 * full * np.arange(1, 11) / 10, abs=1)
    result.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<polyline") == 3


def test_the_perturb_command_runs_each_distinct_change_once(whyood, folders, model_flags, tmp_path, monkeypatch):
    reads = counted(monkeypatch, ImageSet, "collect")
    sets = ["--train", folders["train"], "--id", folders["test"], "--most", 3]
    assert whyood("perturb", *sets, "--detector", "knn:k=1", *model_flags, "-o", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "srcc.csv").set_index("perturbation")
    assert table.expected_sign.tolist() == [-1, -1, 1, -1, 1]
    assert table.srcc["noise"] < -0.9
    assert len(reads) == 1 + 47 and len(pd.read_csv(tmp_path / "curves.csv")) == 52


@pytest.mark.parametrize(("seconds", "refits"), [(0, 0), (1e9, 1)])
def test_an_interrupted_run_resumes_to_the_same_curves(folders, model, tmp_path, monkeypatch, seconds, refits):
    def run(**more):
        settings = {"detectors": ["mds", "odin"], "perturbations": ["noise"], "most": 2}
        return perturb(folders["train"], folders["test"], **settings, **model, **more).curves

    whole = run()
    monkeypatch.setattr(fitted_run, "_WORTH_KEEPING", seconds)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        calls = counted(patch, Ensemble, "add_logits_if_read", lambda *_: 1 / (4 - len(calls)))
        run(resume=tmp_path)
    scored, fits = counted(monkeypatch, Ensemble, "add_logits_if_read"), counted(monkeypatch, Ensemble, "fit")
    pd.testing.assert_frame_equal(run(resume=tmp_path), whole)
    assert (len(scored), len(fits)) == (11 - 4, refits)
    assert not run(resume=tmp_path, seed=1).equals(whole)


def test_the_accuracy_of_kept_images_and_each_detectors_cost(normal_folder, tmp_path):
    test, odd = toys.write_folder(tmp_path / "test", 60, 500), toys.pictures(20, 0, ["odd"])[0]
    model = {"model": toys.classifier(), "preprocess": toys.PREPROCESS}
    result = evaluate(normal_folder, test, {"odd": odd}, detectors=["knn:k=3", "msp", "gram"], **model)
    kept = result.kept.set_index(["detector", "set"])
    assert kept.loc["knn", "odd"][["images", "of_all", "coverage", "of_kept"]].tolist() == [80, 0.75, 57 / 80, 1]
    assert kept.loc["knn", "odd"].aurc == pytest.approx(sum(n / (60 + n) for n in range(1, 21)) / 80)
    assert kept.loc["msp", "odd"].of_kept == pytest.approx(kept.loc["msp", "odd"].by_softmax, abs=0.02)
    curve = result.risk_coverage.query("detector == 'knn' and set == 'odd'")
    assert curve.iloc[-1][["coverage", "risk"]].tolist() == [1, 0.25] and not curve.query("coverage <= 0.75").risk.any()
    costs = result.costs.set_index("detector")
    assert costs.needs.to_dict() == {"knn": "features", "msp": "logits", "gram": "labels, inner layers"}
    assert (costs[["fit_seconds", "ms_per_image"]] > 0).all(axis=None)
    result.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("Risk-coverage curves") == 2

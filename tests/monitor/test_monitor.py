import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from tests import toys
from tests.toys import monitor as toy
from whyood import Monitor, WhyoodError
from whyood.detectors import KNN
from whyood.errors import NotFittedError, UsageError

COLUMNS = ["path", "score", "p_value", "is_ood", "predicted_class", "reason", "error"]


def test_the_table(toy_monitor, new_folder):
    results = toy_monitor.score(new_folder)
    table = results.to_pandas()
    odd = table.path.str.contains("odd")
    assert list(table.columns) == [*COLUMNS, "score_auto"]
    assert list(table.path) == sorted(str(path) for path in new_folder.rglob("*.png"))
    assert table.is_ood[odd].all() and table.is_ood[~odd].sum() <= 5
    assert list(table.is_ood) == list(table.p_value <= 0.05) == list(table.score > toy_monitor.threshold_)
    assert list(table.reason.notna()) == list(table.is_ood)
    assert list(table.predicted_class[~odd]) == [path.split("/")[-2] for path in table.path[~odd]]
    assert results.flagged == list(table.path[table.is_ood])
    assert (results.rates()[0].name, results.rates()[0].rate) == ("odd", 1)
    assert (results.summary.expected, results.summary.drifted) == (2, True)


def test_an_unreadable_image_has_an_error_and_no_verdict(toy_monitor):
    results = toy_monitor.score([toys.picture(2000), b"not an image", toys.picture(1, "odd")])
    assert [results[1][name] for name in COLUMNS[1:6]] == [None] * 5
    assert results.failed == [("[1]", "not an image in a format that can be read")]
    assert results.rejected.tolist() == [False, True, True]
    assert results.to_pandas().is_ood.isna().tolist() == [False, True, False]
    assert toy_monitor.score([b"x"]).summary.headline == "0 of 0 images flagged"


def test_a_score_depends_on_neither_batch_order_nor_container(toy_monitor):
    images, _ = toys.pictures(50, 3000)
    scores = toy_monitor.score(images).scores
    loader = DataLoader(TensorDataset(toys.inputs(images)), batch_size=7)
    assert toy_monitor.score(images[::-1]).scores[::-1] == pytest.approx(scores, abs=1e-3)
    assert toy_monitor.score(images[7]).scores[0] == pytest.approx(scores[7], abs=1e-3)
    assert toy_monitor.score(np.stack(images)).scores == pytest.approx(scores, abs=1e-3)
    assert toy_monitor.score(loader, preprocessed=True).scores == pytest.approx(scores, abs=1e-3)
    with pytest.raises(UsageError, match="float images are ambiguous"):
        toy_monitor.score(loader)


def test_the_fit_depends_on_the_seed_and_not_on_the_order():
    (images, labels), new = toys.pictures(90), toys.pictures(9, 500)[0]

    def scores(step, seed):
        monitor = toy(["knn:k=3,bank=50"], seed=seed).fit(images[::step], labels=labels[::step], unseen=True)
        return monitor.score(new).scores

    assert scores(1, 0) == pytest.approx(scores(-1, 0), rel=1e-4)
    assert scores(1, 0) != pytest.approx(scores(1, 1), rel=1e-4)


@pytest.mark.parametrize("detectors", [["knn:k=1"], ["knn:k=1", "mds", "energy"], ["auto"], ["knn:k=1", "gram"]])
def test_false_alarms_match_the_rate(detectors):
    """1-NN gives its own images a score of 0, so any leak into the calibration set shows."""
    fresh, rates = toys.pictures(300, 50_000)[0], []
    for seed in range(6):
        monitor = toy(detectors, false_alarm=0.1, seed=seed).fit(toys.pictures(240, 300 * seed)[0], unseen=True)
        rates.append(monitor.score(fresh).rejected.mean())
    assert np.mean(rates) == pytest.approx(0.1, abs=0.045)


def test_several_detectors_get_a_column_each_and_the_reason_of_the_leader(normal_folder, new_folder):
    monitor = toy([KNN(k=1), "knn:k=5", "msp"]).fit(normal_folder, unseen=True)
    table = monitor.score(new_folder).to_pandas()
    assert list(table.columns[7:]) == ["score_knn:k=1", "score_knn:k=5", "score_msp"]
    assert table.is_ood[table.path.str.contains("odd")].all()
    explanation = monitor.explain(table.path[table.score.idxmax()])
    assert (explanation.score, explanation.reason) == (
        pytest.approx(table.score.max(), 1e-3),
        table.reason[table.score.idxmax()],
    )


def test_all_says_what_it_left_out(normal_folder):
    monitor = toy("all").fit(normal_folder, unseen=True)
    assert {"odin", "gram", "mds", "code"} <= set(monitor.columns_)
    assert "vcn needs a second model" in monitor.facts_["Left out"]
    assert monitor.score(toys.picture(1, "odd")).flagged == ["[0]"]


def test_saved_and_loaded_without_the_normal_images(normal_folder, new_folder, tmp_path):
    monitor = toy(["code", "knn:k=3"]).fit(shutil.copytree(normal_folder, tmp_path / "normal"), unseen=True)
    monitor.save(tmp_path / "m.whyood")
    shutil.rmtree(tmp_path / "normal")
    loaded, odd = Monitor.load(tmp_path / "m.whyood", toys.Net(), cache=False), toys.picture(1, "odd")
    assert loaded.score(new_folder).to_arrow() == monitor.score(new_folder).to_arrow()
    assert json.dumps(loaded.explain(odd).to_dict()) == json.dumps(monitor.explain(odd).to_dict())
    assert loaded.explain().to_dict() == monitor.explain().to_dict()
    with pytest.raises(WhyoodError, match="pass it again"):
        Monitor.load(tmp_path / "m.whyood").score(odd)


def test_without_thumbnails_the_file_holds_no_picture(toy_monitor, normal_folder, tmp_path):
    toy_monitor.save(tmp_path / "with")
    toy(context=["code"], thumbnails=False).fit(normal_folder, unseen=True).save(tmp_path / "without")
    assert b"JFIF" in (tmp_path / "with").read_bytes()
    assert not any(mark in (tmp_path / "without").read_bytes() for mark in (b"JFIF", b"\x89PNG"))


def test_images_of_the_normal_set_are_recognised(toy_monitor, normal_folder):
    copy = Image.open(normal_folder / "red" / "0002.png").copy()
    results = toy_monitor.score([copy, toys.picture(7000)])
    assert ["also in the normal set" in (row["reason"] or "") for row in results] == [True, False]
    assert (results.summary.known, results.summary.expected) == (1, 0.05)


def test_false_discoveries(toy_monitor):
    images = toys.pictures(60, 4000)[0] + toys.pictures(30, 0, ["odd"])[0]
    results = toy_monitor.score(images, false_discovery=0.1)
    assert results.rejected[60:].all() and results.rejected[:60].sum() <= 5
    assert [row["reason"] is not None for row in results] == results.rejected.tolist()
    lonely = toy_monitor.score(images[:61], false_discovery=0.1)
    assert (lonely.flagged, "can't reach that rate" in str(lonely.summary)) == ([], True)


def test_rows_are_written_as_they_come(toy_monitor):
    written = []

    def images():
        for number in range(3000):
            yield toys.picture(number % 50 + 8000)
        assert sum(map(len, written)) > 2000

    results = toy_monitor.score(images(), write=written.append)
    assert [path for part in written for path in part["path"].to_pylist()] == [f"[{n}]" for n in range(3000)]
    assert len(results) == 3000


def test_the_odd_ones_within_one_set():
    images = [*toys.pictures(190)[0], b"broken", *toys.pictures(8, 0, ["odd"])[0]]
    results = toy().check(images)
    assert results.rejected[191:].all() and len(results.flagged) <= 10
    assert (results.failed[0][0], results.summary.drift_p_value) == ("[190]", None)
    explanation, _ = results.most_unusual()[0]
    assert explanation.score == np.nanmax(results.scores)
    assert explanation.path not in [neighbour.path for neighbour in explanation.neighbours]


class TestGuard:
    @pytest.fixture
    def outputs(self):
        images, model = toys.pictures(12, 600, (*toys.CLASSES, "odd"))[0], toys.classifier()
        with torch.no_grad():
            return images, model.features(toys.inputs(images)), model(toys.inputs(images))

    def test_features_and_logits_give_the_images_verdicts(self, toy_monitor, outputs, tmp_path):
        images, features, logits = outputs
        toy_monitor.save(tmp_path / "m")
        guard, expected = Monitor.load(tmp_path / "m"), toy_monitor.score(images)
        for results in (guard.score(features=features, logits=logits), guard.score(features=features.numpy())):
            assert results.scores == pytest.approx(expected.scores, rel=1e-3, abs=1e-3)
            assert results.flagged == expected.flagged
            assert "flagged" in str(results.summary)

    def test_a_row_that_is_not_finite_fails_alone(self, toy_monitor, outputs):
        _, features, logits = outputs
        features[2, 0] = torch.nan
        assert [path for path, _ in toy_monitor.score(features=features, logits=logits).failed] == ["[2]"]

    def test_wrong_outputs_are_refused(self, toy_monitor, outputs, normal_folder):
        _, features, logits = outputs
        with pytest.raises(WhyoodError, match="before any softmax"):
            toy_monitor.score(features=features, logits=logits.softmax(1))
        with pytest.raises(WhyoodError, match="24 features, not 5"):
            toy_monitor.score(features=features[:, :5])
        with pytest.raises(UsageError, match="gram reads more than features and logits"):
            toy("gram").fit(normal_folder, unseen=True).score(features=features, logits=logits)


class TestCalibrationImages:
    def test_a_classifier_needs_images_that_it_never_saw(self, normal_folder):
        with pytest.raises(UsageError, match=r"--calibration .* or --unseen"):
            toy().fit(normal_folder)

    def test_those_also_fitted_on_are_left_out(self, normal_folder):
        fresh, seen = toys.pictures(39, 900)[0], toys.pictures(30)[0]
        monitor = toy().fit(normal_folder, calibration=fresh + seen)
        assert monitor.facts_["Calibration"].startswith("39 images")
        assert monitor.threshold_ == pytest.approx(np.sort(monitor.score(fresh).scores)[-2], abs=1e-3)
        with pytest.raises(WhyoodError, match=r"less 150 that are among the images fitted on.*which has 0"):
            toy().fit(normal_folder, calibration=normal_folder)

    def test_recalibrating_moves_the_threshold_and_no_score(self, normal_folder, new_folder):
        monitor, fresh = toy().fit(normal_folder, unseen=True), toys.pictures(120, 900)[0]
        before = monitor.score(new_folder).scores
        with pytest.raises(WhyoodError, match="needs at least 199"):
            monitor.recalibrate(false_alarm=0.005)
        assert monitor.false_alarm == 0.05
        monitor.recalibrate(fresh, false_alarm=0.01)
        assert monitor.threshold_ == pytest.approx(monitor.score(fresh).scores.max(), abs=1e-3)
        assert monitor.score(new_folder).scores.tolist() == before.tolist()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: Monitor().score([]), NotFittedError, "call fit first"),
        (lambda: Monitor(false_alarm=5), UsageError, "fraction between 0 and 1"),
        (lambda: Monitor(modle="x"), UsageError, "no option 'modle'; did you mean model"),
        (lambda: Monitor().fit(toys.pictures(4)[0]), WhyoodError, "needs at least 5 .* which has 4"),
        (lambda: toy().fit([toys.picture(0)] * 40, unseen=True), WhyoodError, "has 40, but they form 1 group"),
        (lambda: toy().fit([b"x"] * 40, unseen=True), WhyoodError, "no image in the list can be read"),
        (lambda: toy().fit(toys.pictures(40)[0], labels="ab", unseen=True), UsageError, "auto or none"),
        (lambda: toy().fit(toys.pictures(40)[0], labels=[0, 1], unseen=True), UsageError, "there are 2 labels"),
        (lambda: toy().check(toys.pictures(40)[0], ood=[toys.picture(1)]), UsageError, "can't learn from --ood"),
        (lambda: toy(["knn", "knn"]).fit(toys.pictures(40)[0]), UsageError, "given twice"),
    ],
)
def test_misuse_is_named(act, error, message):
    with pytest.raises(error, match=message):
        act()


@pytest.mark.parametrize("thumbnails", [True, False])
def test_check_shows_normal_images_only_with_thumbnails(thumbnails):
    images = [*toys.pictures(190)[0], *toys.pictures(8, 0, ["odd"])[0]]
    explained = [explanation for explanation, _ in toy(thumbnails=thumbnails).check(images).most_unusual()]
    assert {neighbour.thumbnail is not None for one in explained for neighbour in one.neighbours} == {thumbnails}
    assert all(one.picture for one in explained)


def test_the_default_reads_the_logit_of_a_classifier_that_has_only_one():
    def scores(sign):
        model = toys.classifier()
        weight, bias = model.head.weight.data, model.head.bias.data
        model.head = torch.nn.Linear(24, 1)
        model.head.weight.data, model.head.bias.data = (weight[2] - weight[0])[None], (bias[2] - bias[0])[None] + sign
        images, labels = toys.pictures(100, 0, ["blue", "red"])
        monitor = Monitor(model, preprocess=toys.PREPROCESS).fit(images, labels=labels, unseen=True)
        return monitor.score(toys.pictures(6, 500)[0]).scores

    # The two models have the same features and predictions, so only their logits can tell their scores apart.
    assert np.abs(scores(1) - scores(-1)).max() > 0.01


def test_one_float_image_with_nan_stops_neither_fit_nor_check():
    arrays = [np.asarray(image, np.float32) / 255 for image in toys.pictures(150)[0]]
    arrays[7] = np.full_like(arrays[7], np.nan)
    assert [path for path, _ in toy().fit(arrays, preprocessed=False, unseen=True).failed_] == ["[7]"]
    assert [path for path, _ in toy().check(arrays, preprocessed=False).failed] == ["[7]"]

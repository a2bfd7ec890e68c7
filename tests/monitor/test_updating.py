import copy
import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from torch import nn

from tests import toys
from tests.monitor.test_exporting import compare
from tests.stored.monitors import FOLDER
from tests.support import data
from whyood import Monitor, UsageError, WhyoodError
from whyood.images import Sample, Source

NEW = toys.pictures(150, 5000)[0]
ODD = toys.pictures(30, 0, ["odd"])[0]


def marked(number, colour=(255, 255, 255)):
    """A normal picture with a small square at a place of its own."""
    image = toys.picture(number, toys.CLASSES[number % 3])
    left, top = np.random.default_rng(number).integers(4, 30, 2).tolist()
    ImageDraw.Draw(image).rectangle([left, top, left + 5, top + 5], colour)
    return image


def tinted(number, shift=(14, 0, 14)):
    image = np.array(toys.picture(number, "green")) + shift
    return Image.fromarray(image.clip(0, 255).astype(np.uint8))


def as_jpeg(image):
    image.save(encoded := io.BytesIO(), "JPEG", quality=98, subsampling=0)
    return encoded.getvalue()


def fit_default(images, labels="auto"):
    """The whole default, with regions."""
    body = nn.Sequential(*toys.classifier().body, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return Monitor(body, preprocess=toys.PREPROCESS).fit(images, labels=labels, unseen=True)


@pytest.fixture(scope="module")
def fitted():
    return fit_default(*toys.pictures(150))


@pytest.fixture
def monitor(fitted):
    return copy.copy(fitted)


def test_no_image_of_the_normal_set_is_flagged():
    normal = [*toys.pictures(99)[0], Image.new("RGB", (40, 40))]
    for detectors in ("msp", "gram"):
        results = toys.monitor(detectors).fit(normal, unseen=True).score(normal)
        assert (results.flagged, results.summary.known, (results.p_values > 0.05).all()) == ([], 100, True)


@pytest.mark.parametrize(
    "alarm", [ODD[0], marked(1), ImageEnhance.Brightness(toys.picture(1)).enhance(0.2)], ids=["whole", "region", "dark"]
)
def test_a_false_alarm_and_its_copies_pass_and_other_verdicts_stand(fitted, monitor, alarm):
    others = [*NEW, *(marked(number, (255, 0, 255)) for number in range(20))]
    assert monitor.score([alarm, as_jpeg(alarm)]).rejected.all()
    monitor.update([alarm])
    assert not monitor.score([alarm, as_jpeg(alarm)]).rejected.any()
    assert (monitor.score(others).rejected == fitted.score(others).rejected).mean() >= 0.95
    assert monitor.changes_ == {
        "Added as normal": "1 image from the list; 1 of them were flagged, and now pass",
        "Threshold": f"stays at {fitted.threshold_:.4g}",
    }
    assert fitted.score(alarm).rejected.all()


def test_a_detector_that_cannot_learn_passes_the_image_itself_and_says_so(normal_folder):
    monitor = toys.monitor("mds").fit(normal_folder, unseen=True).update(ODD[:1])
    assert monitor.score(ODD[:2]).rejected.tolist() == [False, True]
    assert "mds can't learn" in monitor.changes_["Added as normal"]


def test_examples_cut_the_misses_of_their_kind_and_keep_the_rest(tmp_path):
    normal, new = (toys.pictures(120, start, ["green"])[0] for start in (0, 5000))
    monitor = copy.copy(fitted := fit_default(normal))
    examples = Source.of("missed", [Sample(f"{n}.png", tinted(n), "tint") for n in range(8000, 8008)])
    rest = [tinted(number) for number in range(9000, 9060)]
    before, results = fitted.score(rest).rejected.mean(), monitor.update(ood=examples).score(rest)
    assert 1 - results.rejected.mean() < (1 - before) * 2 / 3
    assert "like the known unusual examples of tint" in {row["reason"] for row in results}
    assert (results.scores >= fitted.score(rest).scores).all()
    assert monitor.score(ODD).rejected.all() and monitor.score(new).rejected.mean() < 0.1
    assert {row["reason"] for row in monitor.score(examples)} == {"one of the known unusual examples"}

    monitor.save(tmp_path / "m")
    loaded = Monitor.load(tmp_path / "m", copy.deepcopy(monitor.options.model))
    assert loaded.score(rest).to_arrow() == results.to_arrow()
    compare(loaded.update([ODD[0], marked(1)]), [*rest[:8], *new[:8], *ODD[1:4]], tmp_path / "m.onnx", 0.01)


def test_examples_that_are_like_the_normal_images_do_not_raise_the_false_alarms(monitor):
    assert monitor.update(ood=toys.pictures(12, 7000)[0]).score(NEW).rejected.mean() < 0.1


def test_fit_learns_as_update_does_and_can_catch_a_share(normal_folder):
    slightly = [tinted(number, (6, 0, 6)) for number in range(8000, 8239)]
    examples, rest = slightly[:39], slightly[39:]
    monitor = toys.monitor().fit(normal_folder, unseen=True, ood=examples, catch=0.9)
    assert monitor.score(rest).rejected.mean() == pytest.approx(0.9, abs=0.1)
    assert monitor.score(NEW).rejected.mean() == pytest.approx(monitor.false_alarm, abs=0.1)
    assert monitor.false_alarm > 0.05 and "92% with" in monitor.facts_["Examples caught"]
    later = toys.monitor().fit(normal_folder, unseen=True).update(ood=examples, catch=0.9)
    assert later.false_alarm == pytest.approx(monitor.false_alarm, abs=1e-3)
    assert later.changes_["False alarms"].startswith("were 5%")


def test_a_correction_can_be_taken_back(monitor):
    assert monitor.update(ood=NEW[:1]).score(NEW[0]).rejected.all()
    assert not monitor.update(NEW[:1]).score(NEW[0]).rejected.any()
    assert "Known examples" not in monitor.facts_
    assert monitor.update(ood=NEW[:1]).score(NEW[0]).rejected.all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "give --normal images"),
        ({"normal": ODD[:2], "ood": ODD[1:3]}, r"also in the list, as normal: \[0\]"),
        ({"normal": NEW[:5], "ood": ODD[:10], "catch": 0.95}, "at least 19 .* these 10 allow --catch 0.9 at most"),
        ({"ood": ODD, "catch": 95}, "the share to catch must be a fraction"),
    ],
)
def test_a_refused_update_changes_nothing(fitted, monitor, given, message):
    with pytest.raises(WhyoodError, match=message):
        monitor.update(**given)
    assert vars(monitor) == vars(fitted)


def test_a_monitor_of_the_first_format_is_updated():
    monitor = Monitor.load(FOLDER / "version_1/guard.whyood", toys.Net()).update(ODD[:1])
    assert not monitor.score([ODD[0], as_jpeg(ODD[0])]).rejected.any()
    with pytest.raises(WhyoodError, match="recalibrate it on fresh normal images"):
        monitor.update(ood=ODD[1:5])
    assert "4 unusual images" in monitor.recalibrate(NEW).update(ood=ODD[1:5]).facts_["Known examples"]


def test_the_command(whyood, saved, new_folder, tmp_path):
    file, *model = saved
    ran = whyood("update", file, *model, "--normal", new_folder / "odd", "-o", tmp_path / "m")
    assert (ran.status, "10 of them were flagged, and now pass" in ran.err) == (0, True)
    assert whyood("score", tmp_path / "m", new_folder / "odd", *model, "--fail-above", 0).status == 0
    ran = whyood("update", tmp_path / "m", *model, "--ood", new_folder / "odd", "--catch", 0.8, "-o", tmp_path / "m")
    assert (ran.status, "Examples caught" in ran.err) == (0, True)


class TestRecalibrating:
    def test_it_stops_at_images_that_are_mostly_flagged(self, fitted, monitor):
        with pytest.raises(UsageError, match=r"flags 100% of the list.*--force"):
            monitor.recalibrate(ODD)
        assert monitor.threshold_ == fitted.threshold_ < monitor.recalibrate(ODD, force=True).threshold_

    def test_it_keeps_what_examples_taught(self, monitor):
        rest = [tinted(number) for number in range(9000, 9060)]
        caught = monitor.update(ood=list(map(tinted, range(8000, 8008)))).score(rest).rejected.mean()
        assert monitor.recalibrate(NEW).score(rest).rejected.mean() == pytest.approx(caught, abs=0.2)

    @pytest.mark.download
    def test_it_knows_copies_of_the_fitted_images(self, data_root):
        images = [Image.open(io.BytesIO(s.data)) for s in data.images("imagenette/train.parquet", most=70)]
        copies = [as_jpeg(image.resize((180, 180))) for image in images[:40]]
        monitor = Monitor().fit(images[:40])
        with pytest.raises(WhyoodError, match="less 40 that are among the images fitted on"):
            monitor.recalibrate(copies)
        assert monitor.recalibrate(copies + images[40:]).facts_["Calibration"].startswith("30 images")

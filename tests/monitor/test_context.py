"""Views for context change no verdict, on photographs' sizes too."""

import pytest

from tests import toys
from tests.stored.monitors import large_shape_files
from whyood import Monitor, WhyoodError
from whyood.ensemble.detector_set import parse_detectors
from whyood.models.options import ModelOptions

SETTINGS = {"preprocess": toys.PREPROCESS, "false_alarm": 0.1, "cache": False}


@pytest.fixture(scope="module")
def fitted():
    """JPEGs that backbone and object finder decode at different sizes, and monitors without and with context."""
    normal, _, new = large_shape_files()
    finder = {"object_model": "google/owlvit-base-patch32:side=384", "vocabulary": ["circle", "square"]}
    plain = Monitor(toys.classifier(), **SETTINGS).fit(normal, unseen=True)
    return normal, new, plain, Monitor(toys.classifier(), context=True, **finder, **SETTINGS).fit(normal, unseen=True)


@pytest.mark.download
def test_large_images_get_the_same_verdicts_with_context(fitted):
    normal, new, plain, with_context = fitted
    assert with_context.threshold_ == plain.threshold_
    assert with_context.score([*normal, *new], explain=0).to_arrow() == plain.score([*normal, *new]).to_arrow()
    assert {"code", "vcn"} <= {finding.detector for finding in with_context.explain(new[-1]).findings}
    assert with_context.explain(new[-1]).score == pytest.approx(plain.score(new[-1]).scores[0], rel=1e-4)


@pytest.mark.download
def test_large_normal_images_are_recognised_with_context(fitted, tmp_path):
    normal, _, _, with_context = fitted
    with_context.save(tmp_path / "context.whyood")
    for monitor in (with_context, Monitor.load(tmp_path / "context.whyood", toys.Net(), cache=False)):
        assert monitor.score(normal, explain=0).summary.known == len(normal)
        with pytest.raises(WhyoodError, match="fitted on"):
            monitor.recalibrate(normal, false_alarm=1 / len(normal))


def test_all_with_context_keeps_the_concept_view():
    chosen = parse_detectors("all", ["code:samples=0", "vcn"], ModelOptions())
    assert list(chosen.context) == ["vcn"] and "code" in chosen.scoring


def test_context_adds_a_view_and_changes_no_verdict(toy_monitor, normal_folder, new_folder):
    monitor = Monitor(toys.classifier(), context=["code"], preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    assert monitor.score(new_folder).to_arrow() == toy_monitor.score(new_folder).to_arrow()
    findings = monitor.explain(toys.picture(1, "odd")).findings
    assert [finding.raised_alarm for finding in findings if finding.detector == "code"] == [False]

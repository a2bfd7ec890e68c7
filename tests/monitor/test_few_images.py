"""With too few images for the rate, there are scores and a ranking, and no verdicts."""

import pytest

from tests import toys
from whyood import Results, UnsuitedError

MODEL = ["--model", "tests.toys:classifier", "--preprocess", toys.PREPROCESS, "--unseen"]


@pytest.mark.parametrize("detectors", [None, "gram"])
def test_scores_without_verdicts(detectors, new_folder, caplog, tmp_path):
    monitor = toys.monitor(detectors).fit(toys.pictures(15)[0], unseen=True)
    assert "no verdicts" in caplog.text and "takes 19" in caplog.text
    results = monitor.score(new_folder)
    table = results.to_pandas()
    assert table.is_ood.isna().all() and table.error.isna().all() and table.p_value.notna().all()
    assert table.nlargest(10, "score").path.str.contains("odd").all()
    assert (results.flagged, results.rejected.all()) == ([], True)
    assert str(results).startswith("40 images ranked, without verdicts. A false-alarm rate of 5% needs at least 19")
    assert "no verdict (p = " in repr(monitor.explain(toys.picture(1, "odd")))

    results.report(tmp_path / "report.html")
    assert all(text in (tmp_path / "report.html").read_text() for text in ("Ranking", "beyond all", *table.path))
    results.save(tmp_path / "scores.csv")
    assert not Results.load(tmp_path / "scores.csv").summary.has_verdicts
    with pytest.raises(UnsuitedError, match="too few normal images"):
        monitor.export(tmp_path / "monitor.onnx")


def test_more_images_or_a_higher_rate_bring_verdicts():
    monitor, odd = toys.monitor().fit(toys.pictures(12)[0], unseen=True), toys.pictures(8, 0, ["odd"])[0]
    assert monitor.update(toys.pictures(12)[0]).score(odd).flagged == []  # the same images count once
    assert len(monitor.update(toys.pictures(12, 300)[0]).score(odd).flagged) == 8
    assert len(monitor.update(ood=odd[:3]).score(odd).flagged) == 8
    monitor = toys.monitor().fit(toys.pictures(12)[0], unseen=True).recalibrate(false_alarm=0.1)
    assert len(monitor.score(odd).flagged) == 8


def test_a_gate_never_passes_for_lack_of_verdicts(whyood, new_folder, tmp_path):
    command = ["check", toys.write_folder(tmp_path / "few", 12), new_folder, *MODEL, "--report", tmp_path / "r.html"]
    assert whyood(*command).status == 0
    ran = whyood(*command, "--fail-above", 0.1)
    assert (ran.status, "--fail-above needs verdicts" in ran.err) == (1, True)


def test_one_small_set_is_ranked():
    results = toys.monitor().check([*toys.pictures(14)[0], toys.picture(0, "odd")])
    assert (results.summary.has_verdicts, results.scores.argmax()) == (False, 14)

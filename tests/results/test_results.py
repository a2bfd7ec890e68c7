"""Results are plain data: they can be pickled, sliced, joined, saved and loaded, and they hold no model."""

import gc
import pickle
import re
import shutil
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from whyood import Monitor, Results, UsageError, WhyoodError


@pytest.fixture(scope="module")
def results(toy_monitor, new_folder, tmp_path_factory):
    """Of 40 images, 10 of them odd, and a broken file whose name a spreadsheet would take for a formula."""
    folder = shutil.copytree(new_folder, tmp_path_factory.mktemp("results") / "new")
    (folder / "red" / "=1+1.png").write_bytes(b"broken")
    return toy_monitor.score(folder)


def page(results, folder):
    results.report(folder / "report.html")
    text = (folder / "report.html").read_text()
    return re.sub(r"data:image/svg[^\"]*", "", text)  # a plot's elements get random names


def test_pickled_and_saved_results_give_the_same_table_summary_and_report(results, tmp_path):
    results.save(tmp_path / "results.whyood")
    assert len(results.most_unusual()) >= 1
    for copy in (pickle.loads(pickle.dumps(results)), Results.load(tmp_path / "results.whyood")):
        assert copy.to_arrow() == results.to_arrow() and copy.summary == results.summary
        assert page(copy, tmp_path) == page(results, tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_table_comes_back(results, tmp_path, suffix):
    results.save(tmp_path / f"scores.{suffix}")
    loaded = Results.load(tmp_path / f"scores.{suffix}")
    assert list(loaded) == list(results)
    assert (loaded.summary.flagged, loaded.summary.failed) == (results.summary.flagged, 1)
    assert results.flagged[0].rpartition("/")[2] in page(loaded, tmp_path)


def test_a_table_that_a_spreadsheet_saved_again_comes_back(results, tmp_path):
    table = results.to_pandas().rename(columns=str.upper)
    text = table.to_csv(sep=";", decimal=",", index=False).replace("True", "TRUE")
    (tmp_path / "scores.csv").write_text("Monday's scores\n\n" + text + ";;;\n", encoding="utf-8-sig")
    loaded = Results.load(tmp_path / "scores.csv")
    assert loaded.flagged == results.flagged
    assert list(loaded) == list(results)
    (tmp_path / "scores.csv").write_text(text + "Total;12,5\n")
    with pytest.raises(WhyoodError, match="line 43: a row needs is_ood or an error"):
        Results.load(tmp_path / "scores.csv")


def test_other_files_are_refused(saved, tmp_path):
    (tmp_path / "other.csv").write_text("path,label\na.png,cat\n")
    for file, message in ((saved[0], "not a whyood results file"), (tmp_path / "other.csv", "no column score")):
        with pytest.raises(WhyoodError, match=message):
            Results.load(file)


@given(cut=st.integers(0, 41))
def test_slices_join_to_the_whole(results, cut):
    joined = results[:cut] + results[cut:]
    assert list(joined) == list(results) and joined.summary == results.summary
    assert [(one.path, rest) for one, rest in joined.most_unusual()] == [
        (one.path, rest) for one, rest in results.most_unusual()
    ]


def test_rows_by_number_mask_and_list(results):
    rows = list(results)
    assert results[-1] == rows[-1] and list(results[[3, 0]]) == [rows[3], rows[0]]
    assert results[results.rejected].flagged == results.flagged
    assert results[~results.rejected].most_unusual() == [] and len(results[[]]) == 0
    with pytest.raises(IndexError):
        results[len(rows)]


def test_results_of_other_detectors_are_not_joined(results, normal_folder):
    other = Monitor(toys.classifier(), "knn", preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    with pytest.raises(UsageError, match="same detectors"):
        results + other.score(toys.picture(1))


def test_a_report_needs_neither_the_model_nor_the_files(normal_folder, new_folder, tmp_path):
    monitor = Monitor(toys.classifier(), preprocess=toys.PREPROCESS).fit(normal_folder, unseen=True)
    results = monitor.score(shutil.copytree(new_folder, tmp_path / "new"))
    before, network = page(results, tmp_path), weakref.ref(monitor._models.network)
    del monitor
    gc.collect()
    for file in (tmp_path / "new").rglob("*.png"):
        toys.picture(0, "green").save(file)
    assert network() is None
    assert page(results, tmp_path) == before


def test_explain_says_how_many_are_explained(toy_monitor, new_folder, results):
    scored = [toy_monitor.score(new_folder, explain=count) for count in (0, 1)]
    assert [len(one.most_unusual()) for one in scored] == [0, 1]
    assert scored[0].to_arrow() == scored[1].to_arrow()
    assert scored[1].most_unusual()[0][0].score == np.nanmax(results.scores)

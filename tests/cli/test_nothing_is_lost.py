"""No command replaces an input or another kind of file, and each output is written whatever happens to the others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests import toys

FIT = ["--model", "tests.toys:classifier", "--preprocess", toys.PREPROCESS]


@pytest.fixture
def run(whyood, saved, normal_folder, new_folder, tmp_path, monkeypatch):
    """Runs a command line in a folder that has the monitor `m`, and the images `normal` and `new`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(saved[0], "m")
    shutil.copytree(new_folder, "new")
    Path("normal").symlink_to(normal_folder)

    def run(line):
        fits = line.startswith(("fit", "check", "evaluate", "perturb", "demo"))
        return whyood(*line.split(), *(FIT if fits else saved[1:]))

    return run


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


EVALUATE = "evaluate --train normal --id new/red --ood new/odd --detector knn"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("score m new -o a1.csv", "score m a*.csv -o a1.csv"),
        ("score m new -o a1.csv", "score m a{1..1}.csv -o ~/a1.csv"),
        ("score m new -o a1.csv", "score m file://a1.csv -o a1.csv"),
        ("score m new -o a.csv", "fit normal --unseen -o a.csv"),
        ("", "fit new --unseen -o new/red/1002.png"),
        ("", "explain m -o new/red/1002.png"),
        ("", "score m new -o m"),
        ("explain m -o one/why.png", "explain m one -o one/why.png"),
        ("explain m -o why.html", "score m new --report why.html"),
        ("score m new --report report.html", "explain m -o report.html"),
        ("score m new --report report.html", f"{EVALUATE} -o ."),
        ("score m new -o scores.csv", f"{EVALUATE} -o ."),
        ("score m new -o scores.csv", "demo -o ."),
    ],
)
def test_what_would_be_lost_is_refused(run, first, second):
    assert not first or run(first).status == 0
    before, ran = read_files(), run(second)
    assert ran.status == 2 and "choose another name" in ran.err
    assert read_files() == before


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_table_with_a_reviewers_notes_is_kept(run, suffix):
    run("score m new -o first.csv")
    table = pd.read_csv("first.csv").assign(note="checked")
    if suffix == "jsonl":
        table.to_json("mine.jsonl", orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(f"mine.{suffix}", index=False)
    assert "is not a table of scores" in run(f"score m new -o mine.{suffix}").err


def test_the_demo_keeps_a_picture_that_is_not_its_own(run):
    Path("digits-new/0").mkdir(parents=True)
    for number in range(200):
        shutil.copy("new/red/1002.png", f"digits-new/0/{number:04}.png")
    before = read_files()
    assert run("demo -o .").status == 2 and read_files() == before


@pytest.mark.parametrize(
    "line",
    [
        "fit normal --unseen -o ~/again",
        "recalibrate ~/m --false-alarm 0.1",
        "score m new -o a.csv --report a.html",
        "score m new -o ~/a.parquet --copy-flagged ~/copies",
        "score m new -o a.jsonl",
        "check normal new --unseen --detector knn:k=1,reduce=mean --detector knn -o a.csv",
        *(
            f"explain m {image} -o a.{suffix}"
            for image in ("", "new/odd/1003.png")
            for suffix in ("html", "png", "json")
        ),
        f"{EVALUATE} -o ~/out",
        "perturb --train normal --id new/red --detector knn --perturbation blur --most 2 -o out",
    ],
)
def test_a_command_replaces_its_own_earlier_output(run, line):
    assert [(ran := run(line)).status and ran.err for _ in range(2)] == [0, 0]
    assert not Path("~").exists()


@pytest.mark.parametrize(
    ("redirection", "status"), [("1>&{pipe}", 4), ("1>&{pipe} 2>&1", 4), (">&-", 4), ("--json >/dev/full", 1)]
)
def test_every_output_is_written_when_standard_output_fails(saved, new_folder, tmp_path, redirection, status):
    reading, writing = os.pipe()
    os.close(reading)
    outputs = ["--report", tmp_path / "report.html", "--copy-flagged", tmp_path / "copies", "--fail-above", "0.1"]
    command = ["bash", "-c", f'"$@" {redirection.format(pipe=writing)}', "-", sys.executable, "-m", "whyood", "score"]
    ran = subprocess.run([*command, *saved, new_folder, *outputs], pass_fds=[writing], capture_output=True, text=True)
    os.close(writing)
    assert ran.returncode == status and "Traceback" not in ran.stderr and "Exception" not in ran.stderr
    assert (tmp_path / "report.html").exists() and len(list((tmp_path / "copies").iterdir())) >= 10


@pytest.mark.parametrize(
    "line", ["check normal", "check normal new --unseen --detector code", "fit normal --unseen -o m"]
)
def test_no_thumbnails_leaves_none_in_the_cache_or_the_monitor(run, line, monkeypatch):
    monkeypatch.setenv("WHYOOD_CACHE", "~/cache")
    assert run(f"{line} --no-thumbnails").status == 0
    written = ["cache/features.sqlite", *["m"] * line.startswith("fit")]
    assert not any(b"JFIF" in Path(name).read_bytes() for name in written)

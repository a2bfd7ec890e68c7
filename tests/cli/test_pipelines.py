"""What scripts rely on: --json, --fail-above, --copy-flagged, completion, and outputs that harm no input."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests import toys
from tests.images.files import encoded, tar, write

ODD = [encoded(toys.picture(number, "odd")) for number in range(2)]


@pytest.fixture(scope="module")
def four(toy_monitor, tmp_path_factory):
    """A folder of two images that pass and two that are flagged."""
    images = sorted(toys.pictures(9, 700)[0], key=lambda image: toy_monitor.score(image).scores[0])
    contents = [encoded(images[0]), ODD[0], encoded(images[1]), ODD[1]]
    return write(
        tmp_path_factory.mktemp("four"), dict(zip(["a/1.png", "a/2.png", "b/1.png", "b/2.png"], contents, strict=True))
    )


def test_json_takes_the_place_of_the_table(whyood, saved, four, tmp_path):
    ran = whyood("score", *saved, four, "--json", "-o", tmp_path / "scores.csv")
    summary = json.loads(ran.out, parse_constant=pytest.fail)
    assert (ran.status, summary["images"], summary["flagged"], summary["failed"]) == (0, 4, 2, 0)
    assert summary["rates"]["label"][0] == {"name": "a", "images": 2, "flagged": 1}
    assert pd.read_csv(tmp_path / "scores.csv").is_ood.tolist() == [False, True, False, True]
    assert whyood("score", *saved, four, "--json").out == ran.out


@pytest.mark.parametrize(
    ("rate", "broken", "status"), [(0.5, 0, 0), (0.49, 0, 4), (0.5, 1, 3), (0.49, 1, 4), ("nan", 0, 2)]
)
def test_fail_above(whyood, saved, four, rate, broken, status):
    ran = whyood("score", *saved, four, *["gone.png"] * broken, "--fail-above", rate)
    assert ran.status == status
    assert len(ran.out.splitlines()) == (0 if status == 2 else 5 + broken)


def test_flagged_files_are_copied_in_order_and_replace_nothing(whyood, saved, toy_monitor, four, tmp_path):
    ranked = [ODD[row] for row in np.argsort(-toy_monitor.score(ODD).scores)]
    write(tmp_path, {"1-2.png": b"someone's own"})
    assert whyood("score", *saved, four, "--copy-flagged", tmp_path).status == 0
    found = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert found == {"1-2.png": b"someone's own", "1.1-2.png": ranked[0], "2-2.png": ranked[1]}
    assert [path.read_bytes() for path in toy_monitor.score(four).copy_flagged(tmp_path / "more")] == ranked


def test_flagged_images_are_copied_out_of_shards_and_stay_in_the_folder(whyood, saved, tmp_path):
    cells = [{"bytes": ODD[0], "path": name} for name in ("../../up.png", "..\\x\n" + "é" * 300, None)]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet")
    write(tmp_path, {"b.tar": tar({"../b.png": ODD[0]})})
    np.save(tmp_path / "c.npy", np.asarray(Image.open(io.BytesIO(ODD[0])))[None])
    inputs = sorted(tmp_path.iterdir())
    assert whyood("score", *saved, *inputs, "--copy-flagged", tmp_path / "deep" / "review").status == 0
    copies = {path for path in tmp_path.rglob("*") if path.is_file()} - set(inputs)
    assert [(path.parent.name, path.suffix) for path in copies] == [("review", ".png")] * 5
    assert {Image.open(path).tobytes() for path in copies} == {Image.open(io.BytesIO(ODD[0])).tobytes()}


def test_check_takes_urls_and_manifests(whyood, normal_folder, four, tmp_path):
    rows = [f"{path};{path.parent.name}" for path in normal_folder.glob("*/*")]
    (tmp_path / "list.csv").write_text("\n".join(["File;Class", *rows]))
    toy = ("--model", "tests.toys:classifier", "--preprocess", toys.PREPROCESS, "--unseen")
    listed, walked = (
        whyood("check", tmp_path / "list.csv", four.as_uri(), *toy),
        whyood("check", normal_folder.as_uri(), four, *toy),
    )
    assert listed.status == walked.status == 0
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(ran.out)) for ran in (listed, walked)), rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("list.csv -o list.csv", 2, "already an input"),
        ("list.csv -o link.csv", 2, "already an input"),
        ("shards -o shards/a.parquet", 2, "not a table of scores"),
        ("--report set/a/1.png set/a/2.png", 2, "end its name in .html"),
        ("set --copy-flagged set/review", 2, "within an input"),
        ("set --copy-flagged list.csv", 1, "not a folder"),
        ("set -o list.csv/scores.csv", 1, "not a folder"),
    ],
)
def test_an_output_that_would_harm_an_input_is_refused(
    whyood, saved, four, tmp_path, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(four, "set")
    write(tmp_path, {"list.csv": b"set/a/1.png", "shards/README": b""})
    Path("link.csv").symlink_to("list.csv")
    pq.write_table(pa.table({"image": ODD}), "shards/a.parquet")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    ran = whyood("score", *saved, *arguments.split())
    assert (ran.status, ran.out) == (status, "")
    assert message in ran.err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(("typed", "offered"), [("whyood se", "serve"), ("whyood score m --fail", "--fail-above")])
def test_shell_completion(typed, offered):
    asked = {"_WHYOOD_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    ran = subprocess.run([sys.executable, "-m", "whyood"], env=os.environ | asked, capture_output=True, text=True)
    assert ran.stdout.split() == [offered]

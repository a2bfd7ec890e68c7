import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from tests import toys
from whyood.detectors import DETECTORS

MODEL = ("--model", "tests.toys:classifier")
TOY = (*MODEL, "--preprocess", toys.PREPROCESS, "--unseen")


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def saved(toy_monitor, tmp_path):
    toy_monitor.save(tmp_path / "toy.whyood")
    return tmp_path / "toy.whyood"


def test_check_prints_the_table_and_says_the_rest(whyood, normal_folder, new_folder, toy_monitor, tmp_path):
    ran = whyood("check", normal_folder, new_folder, *TOY, "--report", tmp_path / "r.html")
    flagged = [row["path"] for row in rows(ran.out) if row["is_ood"] == "True"]
    assert (ran.status, len(rows(ran.out)), flagged) == (0, 40, toy_monitor.score(new_folder).flagged)
    assert f"{len(flagged)} of 40 images flagged" in ran.err
    assert "About 2 expected by chance" in ran.err
    assert "The most unusual images" in (tmp_path / "r.html").read_text()


def test_check_one_folder(whyood, tmp_path):
    for number, image in enumerate(toys.pictures(57)[0] + toys.pictures(3, 0, ["odd"])[0]):
        image.save(tmp_path / f"{number:02}.png")
    ran = whyood("check", tmp_path, *TOY, "--report", tmp_path / "r.html")
    assert [row["path"][-6:] for row in rows(ran.out) if row["is_ood"] == "True"] == ["57.png", "58.png", "59.png"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_score_gives_an_unreadable_image_an_error_row(whyood, saved, new_folder, suffix, tmp_path):
    (tmp_path / "cut.png").write_bytes((new_folder / "blue" / "1000.png").read_bytes()[:200])
    output = tmp_path / f"scores.{suffix}"
    ran = whyood("score", saved, tmp_path / "cut.png", new_folder, *MODEL, "-o", output)
    read = {
        "csv": lambda: rows(output.read_text()),
        "jsonl": lambda: [json.loads(line) for line in output.read_text().splitlines()],
        "parquet": lambda: pq.read_table(output).to_pylist(),
    }
    first, *rest = read[suffix]()
    assert (ran.status, ran.out, len(rest)) == (3, "", 40)
    assert "truncated" in first["error"]
    assert {first[name] for name in ("score", "p_value", "is_ood")} <= {"", None}
    assert all(float(row["p_value"]) > 0 and not row["error"] for row in rest)


def test_fit_leaves_out_an_unreadable_image_and_says_so(whyood, normal_folder, tmp_path):
    (shutil.copytree(normal_folder, tmp_path / "normal") / "red" / "bad.jpg").write_text("x")
    ran = whyood("fit", tmp_path / "normal", "-o", tmp_path / "m.whyood", *TOY)
    assert (ran.status, (tmp_path / "m.whyood").exists(), "bad.jpg" in ran.err) == (3, True, True)


def test_an_architecture_and_weights_are_enough_for_a_new_process(whyood, normal_folder, new_folder, tmp_path):
    import torchvision

    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), tmp_path / "w.pt")
    normal, calibration = shutil.copytree(normal_folder, tmp_path / "n"), toys.write_folder(tmp_path / "c", 30, 500)
    options = ["--model", "resnet18", "--weights", tmp_path / "w.pt", "--preprocess", "size=40", "--labels", "none"]
    options += ["--calibration", calibration]
    expected = rows(whyood("check", normal, new_folder, *options).out)
    assert whyood("fit", normal, "-o", tmp_path / "m.whyood", *options).status == 0
    shutil.rmtree(normal)
    (tmp_path / "w.pt").unlink()
    command = [sys.executable, "-m", "whyood", "score", "m.whyood", new_folder, "--no-cache"]
    found = rows(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout)
    assert [float(row["score"]) for row in found] == pytest.approx([float(r["score"]) for r in expected], 1e-3, 1e-3)
    assert [(row["is_ood"], row["reason"]) for row in found] == [(row["is_ood"], row["reason"]) for row in expected]


def test_explain(whyood, saved, new_folder, tmp_path):
    image = new_folder / "odd" / "1003.png"
    for suffix in ("html", "png", "json"):
        ran = whyood("explain", saved, image, *MODEL, "-o", tmp_path / f"why.{suffix}")
        assert (ran.status, ran.out.startswith(f"{image}: unusual (p = 0.0066, beyond all 150 ")) == (0, True)
        assert whyood("explain", saved, "-o", tmp_path / f"learned.{suffix}").status == 0
    data = json.loads((tmp_path / "why.json").read_text())
    assert (data["is_ood"], len(data["neighbours"])) == (True, 4)
    assert Image.open(tmp_path / "why.png").height > 400
    assert "Typical normal images" in (tmp_path / "learned.html").read_text()


def test_recalibrate(whyood, saved, tmp_path):
    fresh = toys.write_folder(tmp_path / "fresh", 120, 900)
    assert whyood("recalibrate", saved, fresh, "--false-alarm", 0.01, *MODEL).status == 0
    assert "False-alarm rate: 1%" in whyood("explain", saved).out
    assert whyood("recalibrate", saved, "--false-alarm", 0.2, "-o", tmp_path / "loose.whyood").status == 0
    assert "False-alarm rate: 20%" in whyood("explain", tmp_path / "loose.whyood").out


def test_list(whyood):
    listed = [line.split()[0] for line in whyood("list", "detectors").out.splitlines() if not line.startswith(" ")]
    assert listed == list(DETECTORS)
    assert "fgsd" in whyood("list", "embedders").out


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit {empty} -o {out}", 1, "no images in"),
        ("fit {few} -o {out}", 1, "needs at least 5"),
        ("fit {normal} -o {out} --model nonesuch", 1, "'nonesuch' is not a hub id"),
        ("fit {normal} -o {out} --detector knm", 2, "no detector 'knm'; did you mean"),
        ("fit {normal} -o {out} --detector knn:k=0", 2, "k must be"),
        ("fit {normal} -o {out} --false-alarm 5", 2, "between 0 and 1"),
        ("fit {normal} -o {out} --model tests.toys:classifier --preprocess size=32", 2, "--unseen"),
        ("fit {normal} -o {out} --device abacus", 2, "can't use the device"),
        ("fit {normal} -o {out}/m.whyood", 1, "can't write"),
        ("check {normal} {empty}/nothing -o {out}", 1, "there is no file or folder"),
        ("check {normal} {normal} -o scores.xlsx", 2, "end its name in"),
        ("score {damaged} {normal} -o {out}", 1, "is damaged"),
        ("score {saved} {normal} -o {out}", 1, "pass it again"),
        ("score {saved} {out} -o {out}", 2, "already an input"),
        ("explain {saved} {normal} --model tests.toys:Net", 2, "takes one image"),
        ("explain {saved} -o why.gif", 2, "end its name in"),
        ("recalibrate {saved}", 2, "give fresh normal images"),
    ],
)
def test_a_failure_is_one_line_and_harms_no_file(whyood, command, status, message, saved, normal_folder, tmp_path):
    places = {name: tmp_path / name for name in ("empty", "few", "damaged")} | {"out": tmp_path / "out.csv"}
    places["empty"].mkdir()
    toys.write_folder(places["few"], 4)
    places["damaged"].write_bytes(saved.read_bytes()[:-100])
    is_table = command.startswith(("check", "score"))
    places["out"].write_bytes(
        b"path,score,p_value,is_ood,predicted_class,reason,error\n" if is_table else saved.read_bytes()
    )
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    ran = whyood(*(word.format(normal=normal_folder, saved=saved, **places) for word in command.split()))
    assert (ran.status, ran.out, ran.err.count("\n")) == (status, "", 1)
    assert message in ran.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_text_that_the_console_cant_encode_is_spelled_out(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "WHYOOD_CACHE": str(tmp_path / "émeu")}
    ran = subprocess.run([sys.executable, "-m", "whyood", "cache"], env=environment, capture_output=True, check=True)
    assert rb"\xe9meu" in ran.stdout

"""The examples in docs/recipes.md, run as they stand."""

import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests import toys
from whyood import Monitor

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"
PIPELINE, NOTEBOOK, FIFTYONE = re.findall(r"```\w+\n(.*?)```", RECIPES.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def _incoming(new_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(new_folder, "incoming")
    Path("incoming/broken.png").touch()


@pytest.fixture
def database(tmp_path):
    """A MongoDB server of the test's own, on loopback."""
    if not (shutil.which("mongod") and os.environ.get("WHYOOD_FIFTYONE")):
        pytest.skip("needs mongod on the PATH, and WHYOOD_FIFTYONE set to a Python that has FiftyOne")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "db").mkdir()
    command = ["mongod", "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket", "--dbpath", tmp_path / "db"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        yield f"mongodb://127.0.0.1:{port}"
        server.terminate()


def test_the_pipeline(whyood, toy_monitor):
    toy_monitor.save("rooms.whyood")
    ran = whyood(*PIPELINE.split()[1:], "--model", "tests.toys:Net")
    assert ran.status == 4
    assert len(list(Path("review").iterdir())) == json.loads(ran.out)["flagged"] >= 10
    assert len(Path("scores.csv").read_text().splitlines()) == 1 + 41


def test_pandas(toy_monitor):
    exec(NOTEBOOK, names := {"monitor": toy_monitor})
    assert names["oddest"].path.str.contains("odd").all()
    assert names["table"].is_ood.isna().sum() == 1


def test_fiftyone(database, normal_folder, tmp_path):
    monitor = Monitor(toys.classifier(), ["mds++", "energy:temperature=0.5", "energy"], preprocess=toys.PREPROCESS)
    results = monitor.fit(normal_folder, unseen=True).score("incoming")
    results.save("scores.parquet")
    shown = "import json; print(json.dumps([dataset.count_sample_tags(), unusual.values(['filepath', 'reason'])]))"
    settings = {"FIFTYONE_DATABASE_URI": database, "FIFTYONE_DO_NOT_TRACK": "true", "HOME": str(tmp_path)}
    command = [os.environ["WHYOOD_FIFTYONE"], "-c", FIFTYONE + shown]
    ran = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True, timeout=300)
    tags, (paths, reasons) = json.loads(ran.stdout.splitlines()[-1])
    flagged = results.to_pandas().dropna(subset="score").query("is_ood").sort_values("score", ascending=False)
    assert tags == {"unusual": len(flagged), "normal": 40 - len(flagged), "no verdict": 1}
    assert (paths, reasons) == ([str(tmp_path / path) for path in flagged.path], flagged.reason.tolist())

"""The demo, with the real default model, from a wheel installed outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.download
def test_the_demo_runs_from_a_wheel(tmp_path):
    def run(*command, **how):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True, **how).stdout

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
    )
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *tmp_path.glob("*.whl"))
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run(sys.executable, "-c", "import whyood; print(whyood.__file__)", env=installed)

    printed = run(sys.executable, "site/bin/whyood", "demo", env=installed)
    (found, unseen), (alarms, known) = (map(int, pair) for pair in re.findall(r": (\d+) of (\d+) flagged", printed))
    assert found / unseen > 0.5
    assert alarms / known < 0.15
    assert "The most unusual images" in (tmp_path / "whyood-demo" / "report.html").read_text()

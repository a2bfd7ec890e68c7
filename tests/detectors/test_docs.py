"""docs/detectors.md is true: its examples run, and its table has every method and setting."""

import re
import sys
from pathlib import Path

import pytest

from whyood.detectors import DETECTORS, create_detector
from whyood.detectors.contract import CHECKS
from whyood.detectors.settings import format_value

PAGE = (Path(__file__).parents[2] / "docs" / "detectors.md").read_text(encoding="utf-8")


@pytest.mark.download
def test_examples_run(own_module, monkeypatch):
    monkeypatch.chdir(own_module.parent)
    monkeypatch.syspath_prepend(own_module.parent)
    found = []
    for example in re.findall(r"```python\n(?!# length)(.*?)```", PAGE, re.DOTALL):
        exec(example, names := {})
        found.append(len(names.get("scores", ())))
    del sys.modules["length"]
    assert found == [20, 2, 0]


@pytest.mark.parametrize("name", DETECTORS)
def test_the_table_has_each_method_and_its_defaults(name):
    row = re.search(rf"^\| \[?`{re.escape(name)}`.*", PAGE, re.MULTILINE)[0]
    if "see its page" not in row and "as `mds`" not in row:
        settings = {key: format_value(value) for key, value in create_detector(name).settings().items()}
        assert dict(re.findall(r"`(\w+)=(.*?)`", row)) == settings


def test_every_check_is_listed():
    assert re.findall(r"^\| `(check_\w+)`", PAGE, re.MULTILINE) == [check.__name__ for check in CHECKS]

"""docs/patterns.md is true: its example runs, and its table has every setting."""

import re
from pathlib import Path

from whyood.detectors import CODE, create_detector
from whyood.detectors.settings import format_value

PAGE = (Path(__file__).parents[3] / "docs" / "patterns.md").read_text(encoding="utf-8")


def test_the_example_runs():
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert (len(names["scores"]), len(names["findings"])) == (10, 4)


def test_the_settings_are_listed_with_their_defaults():
    listed = dict(re.findall(r"^\| `(\w+)=([\w.]+)` \|", PAGE, re.MULTILINE))
    assert listed == {key: format_value(value) for key, value in CODE().settings().items()}
    assert all(create_detector(spec).spec != "code" for spec in re.findall(r"`(code:.*?)`", PAGE))

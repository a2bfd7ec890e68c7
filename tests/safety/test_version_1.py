"""If this fails, users' saved monitors would change too: mend the code, or raise the format's version."""

import pandas as pd
import pytest

from tests import toys
from tests.safety.version_1 import FILE, NEW, SCORES
from whyood import Monitor


def test_a_monitor_of_version_1_loads_and_scores_the_same(tmp_path):
    monitor, expected = Monitor.load(FILE, model=toys.Net()), pd.read_csv(SCORES)
    monitor.save(tmp_path / "again")
    for loaded in (monitor, Monitor.load(tmp_path / "again", model=toys.Net())):
        table = loaded.score(NEW).to_pandas()
        assert list(table) == list(expected)
        for column in ("p_value", *table.filter(like="score")):
            assert table[column].tolist() == pytest.approx(expected[column].tolist(), rel=0.01, abs=0.01)
        for column in ("is_ood", "predicted_class"):
            assert table[column].tolist() == expected[column].tolist()

    explanation = monitor.explain(NEW[-1])
    assert explanation.is_ood and explanation.neighbours[0].thumbnail
    assert "code" in {finding.detector for finding in explanation.findings}
    assert monitor.explain().examples

"""If this fails, users' saved monitors would change too: mend the code, and leave the stored files as they are."""

import pandas as pd
import pytest

from tests import toys
from tests.stored.monitors import FOLDER, MONITORS
from whyood import Monitor

FILES = [
    pytest.param(
        file, id=f"{file.parent.name}/{file.stem}", marks=[pytest.mark.download] * MONITORS[file.stem].downloads
    )
    for file in sorted(FOLDER.glob("version_*/*.whyood"))
]


def count_one(reason):
    """Format 1's release spoke of one region, however many there were."""
    return reason.replace("several unusual regions, the strongest", "one unusual region,")


@pytest.mark.parametrize("file", FILES)
def test_a_stored_monitor_loads_and_scores_the_same(file, tmp_path):
    stored, expected = MONITORS[file.stem], pd.read_csv(file.with_suffix(".csv"), dtype={"predicted_class": str})
    model, new = toys.Net() if stored.toy_model else None, stored.images()[2]
    # Another processor rounds bfloat16 and int8 differently, which can move a p-value by 0.1, or tip one reason.
    tolerance = 0.01 if stored.options["precision"] == "float32" else 0.11
    monitor = Monitor.load(file, model=model)
    monitor.save(tmp_path / "again")
    for loaded in (monitor, Monitor.load(tmp_path / "again", model=model)):
        table = loaded.score(new).to_pandas()
        assert list(table) == list(expected)
        for column in ("p_value", *table.filter(like="score")):
            assert table[column].tolist() == pytest.approx(expected[column].tolist(), rel=tolerance, abs=tolerance)
        for column in ("is_ood", "predicted_class"):
            assert (
                table[column].astype(object).fillna("" if column != "is_ood" else False).tolist()
                == expected[column].astype(object).fillna("").tolist()
            )
        other_reasons = (table.reason.fillna("").map(count_one) != expected.reason.fillna("").map(count_one)).sum()
        assert other_reasons <= (stored.options["precision"] == "int8")

    explanation = monitor.explain(new[-1])
    assert explanation.is_ood == expected.is_ood.iloc[-1]
    assert explanation.score == pytest.approx(expected.score.iloc[-1], rel=tolerance, abs=tolerance)
    assert {"code", "vcn"} & set(monitor.columns_) <= {finding.detector for finding in explanation.findings}
    assert all(example.thumbnail for example in explanation.neighbours)
    assert monitor.explain().examples[0].thumbnail

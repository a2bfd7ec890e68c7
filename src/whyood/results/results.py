"""The verdicts on a batch of images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from whyood.errors import ImageError, UsageError
from whyood.images import Images, Sample, open_source
from whyood.io.atomic import StrPath
from whyood.io.write_tables import write_table
from whyood.results import drift
from whyood.results.calibration import Calibration
from whyood.results.copy_flagged import copy_ranked
from whyood.results.explanation import Explanation
from whyood.results.highlights import Highlights
from whyood.results.summary import Rate, Summary

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """How a batch was judged. `facts` describe the monitor."""

    source: str
    calibration: Calibration
    false_alarm: float
    false_discovery: float | None
    facts: dict[str, str]
    skipped: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """One row for each input, in input order. One that couldn't be read has an `error`, and no verdict."""

    run: Run
    _table: pa.Table
    _origins: pa.Table
    """Beside each row, its `label`, `group` and `file`, and whether it is `known`."""
    _highlights: Highlights = field(repr=False)

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches(10_000):
            yield from batch.to_pylist()

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._table.slice(range(len(self))[row], 1).to_pylist()[0]

    def __repr__(self) -> str:
        return str(self.summary)

    def _repr_html_(self) -> str:
        from whyood.report.html import framed
        from whyood.report.results import page

        return framed(page(self, most=6))

    @property
    def flagged(self) -> list[str]:
        """The paths of the unusual images."""
        return self._table["path"].filter(self._table["is_ood"]).to_pylist()

    @property
    def failed(self) -> list[tuple[str, str]]:
        """The path of each input that has no verdict, and why."""
        rows = self._table.filter(self._table["error"].is_valid())
        return list(zip(rows["path"].to_pylist(), rows["error"].to_pylist(), strict=True))

    @property
    def scores(self) -> np.ndarray:
        """Higher is more unusual. An input without a verdict has NaN, here and in `p_values`."""
        return self._table["score"].to_numpy()

    @property
    def p_values(self) -> np.ndarray:
        return self._table["p_value"].to_numpy()

    @property
    def rejected(self) -> np.ndarray:
        """For a guard: true for each input that is flagged or has no verdict."""
        return self._table["is_ood"].fill_null(True).to_numpy()

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> "pd.DataFrame":
        """`is_ood` is a nullable boolean, so that a missing verdict is never taken for a false one."""
        import pandas as pd

        return self._table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)

    def save(self, path: StrPath) -> None:
        """Write the table as .csv, .parquet or .jsonl."""
        write_table(self._table, path)

    def report(self, path: StrPath, most: int | None = None) -> None:
        """Write one self-contained HTML file, which explains the `most` unusual images."""
        from whyood.report.html import write_page
        from whyood.report.results import page

        write_page(page(self, most), path)

    def rates(self, by: str = "label") -> list[Rate]:
        """Flagged counts by "label", "group" or "predicted_class", the highest rate first."""
        if by not in ("label", "group", "predicted_class"):
            raise UsageError(f"rates are by label, group or predicted_class, not {by!r}")
        names = (self._table if by == "predicted_class" else self._origins)[by]
        table = pa.table({"name": names, "is_ood": self._table["is_ood"]}).drop_null()
        rows = table.group_by("name").aggregate([("is_ood", "count"), ("is_ood", "sum")]).to_pylist()
        rates = [Rate(row["name"], row["is_ood_count"], row["is_ood_sum"]) for row in rows]
        return sorted(rates, key=lambda rate: (-rate.rate, -rate.images, rate.name))

    @cached_property
    def summary(self) -> Summary:
        run, calibration = self.run, self.run.calibration
        scored = len(self) - self._table["score"].null_count
        known = int(self._origins["known"].to_numpy().sum())
        achieved = calibration.achieved(run.false_alarm)
        rates = {by: found for by in ("label", "group") if len(found := self.rates(by)) > 1}
        if not rates and len(found := self.rates("predicted_class")) > 1:
            rates["predicted_class"] = found
        independent = np.zeros(0) if calibration.own else self._highlights.independent_scores()
        return Summary(
            source=run.source,
            images=len(self),
            scored=scored,
            flagged=len(self.flagged),
            failed=len(self) - scored,
            skipped=run.skipped,
            known=known,
            false_alarm=run.false_alarm,
            false_discovery=run.false_discovery,
            smallest_p_value=1 / calibration.steps,
            within_one_set=calibration.own,
            expected=achieved * (scored - known),
            most_by_chance=drift.most_by_chance(scored - known, calibration.steps - 1, achieved),
            drift_p_value=drift.drift_p_value(calibration.scores, independent, run.false_alarm),
            rates=rates,
        )

    def most_unusual(self, most: int = 24) -> Iterator[tuple[Explanation, list[str]]]:
        """Explanations of the flagged images with the highest scores, each with the paths of its near-duplicates."""
        bursts = [burst for burst in self._highlights.bursts() if self[burst[0].row]["is_ood"]]
        for first, *others in bursts[:most]:
            row = self[first.row]
            scores = detector_scores(row)
            verdict = {name: row[name] for name in ("path", "score", "p_value", "is_ood", "predicted_class", "reason")}
            try:
                explanation = replace(first.explain(), **verdict, scores=scores)
            except ImageError:  # the file has gone since it was scored
                explanation = Explanation(**verdict, scores=scores)
            yield explanation, [self[other.row]["path"] for other in others if self[other.row]["is_ood"]]

    def copy_flagged(self, folder: StrPath, images: Images = None) -> list[Path]:
        """Copy the flagged images into `folder`, each named by its rank. No file there is replaced.

        Unless they were files of their own, give the `images` that were scored again.
        """
        flagged = np.flatnonzero(self._table["is_ood"].fill_null(False))
        rows = flagged[np.argsort(-self.scores[flagged], kind="stable")].tolist()
        if images is not None:
            return copy_ranked(open_source(images), rows, folder)
        files = [self._origins["file"][row].as_py() for row in rows]
        if None in files:
            raise UsageError(f"{self.run.source} doesn't hold its images as files: give them again, as images=")
        paths = [Path(os.fsdecode(file)) for file in files]
        return copy_ranked([Sample(str(path), path) for path in paths], range(len(paths)), folder)


def detector_scores(row: dict[str, Any]) -> dict[str, Any]:
    """A row's `score_<detector>` columns, by detector."""
    return {name.removeprefix("score_"): value for name, value in row.items() if name.startswith("score_")}

"""Building `Results` a batch at a time."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from whyood.extraction.input_table import GrowingTable
from whyood.images.roi import Roi
from whyood.io.write_tables import Write
from whyood.results.calibration import find_discoveries
from whyood.results.flagged_name import KeptSamples
from whyood.results.highlights import MOST_UNUSUAL, Highlights
from whyood.results.regions import outline_regions
from whyood.results.results import Results
from whyood.results.run_info import RunInfo
from whyood.results.table import DETAILS, make_schema
from whyood.results.verdicts import Verdicts, add_known_note
from whyood.signals.signals import Signals

_NOT_FINITE = "its score is not a finite number"
_BESIDE_ROWS = ["label", "group", "file", "checksum", "known", "confidence", "width", "height", "outline"]

NameClasses = Callable[[list[str]], dict[str, str]]
"""Gives the class of each label that names one."""


class ResultsBuilder:
    """Takes a batch's inputs in order. `write` is handed the table's rows as soon as they are final."""

    def __init__(
        self,
        run: RunInfo,
        detectors: Iterable[str],
        write: Write | None = None,
        explain: int = 0,
        roi: Roi | None = None,
    ) -> None:
        self._run, self._schema, self._write, self._roi = run, make_schema(detectors), write, roi
        self._all_columns = pa.schema([*self._schema, *map(DETAILS.field, _BESIDE_ROWS)])
        self._rows, self._count = GrowingTable(self._all_columns), 0
        self.highlights = Highlights(max(MOST_UNUSUAL, explain))
        self.kept_samples = KeptSamples()

    @property
    def highest_rate(self) -> float:
        """The highest p-value with which an image may still be flagged, or without verdicts, be given a reason."""
        if self._run.calibration and not self._run.gives_verdicts:
            return 1 / self._run.calibration.steps
        return self._run.false_discovery or self._run.false_alarm or 0.0

    def add(self, inputs: pa.Table, signals: Signals, verdicts: Verdicts | None) -> None:
        """Add rows of `INPUTS`. `signals` and `verdicts` have a row for each that has no error."""
        columns = {name: [None] * len(inputs) for name in self._all_columns.names}
        columns |= inputs.to_pydict() | {"known": [False] * len(inputs)}
        if verdicts is not None:
            readable = [row for row, error in enumerate(columns["error"]) if error is None]
            self._fill_verdicts(columns, readable, verdicts)
            flagged, known = (verdicts.p_values <= self.highest_rate).tolist(), verdicts.known.tolist()
            rows, groups = [self._count + row for row in readable], [columns["group"][row] for row in readable]
            self.highlights.add(signals, zip(rows, groups, verdicts.scores.tolist(), flagged, known, strict=True))
        table = pa.table(columns, schema=self._all_columns)
        self._rows.append(table)
        self._count += len(table)
        if self._write and not self._run.false_discovery:
            self._write(table.select(self._schema.names))

    def finish(self, name_classes: NameClasses | None = None) -> Results:
        """Return the results, as yet without explanations. With `name_classes`, predictions are checked."""
        whole = self._rows.finish()
        table = whole.select(self._schema.names)
        if self._run.false_discovery:  # these verdicts depend on the whole batch
            table = _flag_discoveries(table, whole["known"].to_numpy(), self._run.false_discovery)
            if self._write:
                self._write(table)
        bursts, sampled_rows = self.highlights.find_bursts()
        burst, has_burst = np.zeros(len(table), np.int64), np.zeros(len(table), bool)
        burst[list(bursts)], has_burst[list(bursts)] = list(bursts.values()), True
        sampled = np.zeros(len(table), bool)
        sampled[sampled_rows] = True
        correct = pa.nulls(len(table), pa.bool_())
        if name_classes and whole["label"].null_count < len(table):
            correct = _mark_correct(whole, name_classes)
        details = [*whole.select(_BESIDE_ROWS).columns, correct, pa.array(burst, mask=~has_burst), pa.array(sampled)]
        return Results(self._run, table, pa.table(details, schema=DETAILS), {}, self.kept_samples.by_row)

    def _fill_verdicts(self, columns: dict[str, list], rows: list[int], verdicts: Verdicts) -> None:
        known = verdicts.known.tolist()
        values = {
            "score": verdicts.scores.tolist(),
            "p_value": verdicts.p_values.tolist(),
            "predicted_class": verdicts.classes.tolist(),
            "reason": list(map(add_known_note, verdicts.reasons, known, strict=True)),
            "known": known,
            "confidence": verdicts.confidences.tolist(),
        }
        values["outline"] = [
            region and outline_regions(region, (columns["width"][row], columns["height"][row]), self._roi)
            for row, region in zip(rows, verdicts.regions, strict=True)
        ]
        if self._run.gives_verdicts:
            values["is_ood"] = (verdicts.p_values <= self.highest_rate).tolist()
        detector_columns = self._schema.names[-verdicts.columns.shape[1] :]
        values |= dict(zip(detector_columns, verdicts.columns.T.tolist(), strict=True))
        for index, (row, is_finite) in enumerate(zip(rows, np.isfinite(verdicts.scores).tolist(), strict=True)):
            if is_finite:
                for name, column in values.items():
                    columns[name][row] = column[index]
            else:
                columns["error"][row] = _NOT_FINITE


def _mark_correct(rows: pa.Table, name_classes: NameClasses) -> pa.Array:
    """Tell whether each labelled image is given its class. If some labels are classes, any other is always missed."""
    classes = name_classes(rows["label"].drop_null().unique().to_pylist())
    pairs = zip(rows["label"].to_pylist(), rows["predicted_class"].to_pylist(), strict=True)
    marks = [classes.get(label) == found if classes and label and found else None for label, found in pairs]
    return pa.array(marks, pa.bool_())


def _flag_discoveries(table: pa.Table, known: np.ndarray, rate: float) -> pa.Table:
    """Keep the flags and reasons of only those images that a false discovery `rate` allows."""
    p_values = table["p_value"].to_numpy()
    scored, flagged = ~np.isnan(p_values), np.zeros(len(table), bool)
    flagged[scored] = find_discoveries(p_values[scored], rate)
    reasons = [
        reason if found else add_known_note(None, seen)
        for reason, found, seen in zip(table["reason"].to_pylist(), flagged, known, strict=True)
    ]
    table = table.set_column(table.schema.get_field_index("is_ood"), "is_ood", pa.array(flagged, mask=~scored))
    return table.set_column(table.schema.get_field_index("reason"), "reason", pa.array(reasons, pa.string()))

"""Building `Results` a batch at a time."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from whyood.images import Sample
from whyood.monitor.fitted import Verdicts, with_note
from whyood.results.calibration import discoveries
from whyood.results.explanation import Explanation
from whyood.results.highlights import Highlights
from whyood.results.results import Results, Run
from whyood.signals.signals import Signals

_COLUMNS = {
    "path": pa.string(),
    "score": pa.float64(),
    "p_value": pa.float64(),
    "is_ood": pa.bool_(),
    "predicted_class": pa.string(),
    "reason": pa.string(),
    "error": pa.string(),
}
_ORIGINS = pa.schema({"label": pa.string(), "group": pa.string(), "file": pa.binary(), "known": pa.bool_()})
_ROWS_A_CHUNK = 1024


def table_schema(detectors: Sequence[str]) -> pa.Schema:
    return pa.schema(_COLUMNS | {f"score_{name}": pa.float64() for name in detectors})


class Collector:
    """Rows may come in any order. `write` gets them as they come, and needs them in order."""

    def __init__(self, run: Run, detectors: Sequence[str], write: Callable[[pa.Table], None] | None = None) -> None:
        self._run, self._schema, self._write = run, table_schema(detectors), write
        self._highlights = Highlights()
        self._rows: list[tuple[Any, ...]] = []
        self._chunks: list[pa.Table] = []
        self._groups: dict[str, int] = {}

    @property
    def reasons_up_to(self) -> float:
        """No image with a higher p-value can be flagged."""
        return self._run.false_discovery or self._run.false_alarm

    def fail(self, row: int, sample: Sample, error: str) -> None:
        blanks = [None] * (len(self._schema) - len(_COLUMNS))
        self._append(row, sample, (None, None, None, None, None, error, *blanks), known=False)

    def add(
        self,
        rows: Sequence[int],
        samples: Sequence[Sample],
        signals: Signals,
        verdicts: Verdicts,
        explain: Callable[[int, Sample], Explanation],
    ) -> None:
        """`explain(row, sample)` is called later, for a few of the flagged images."""
        numbers = (verdicts.scores, verdicts.p_values, verdicts.known, verdicts.columns)
        for place, (score, p_value, known, columns) in enumerate(zip(*(n.tolist() for n in numbers), strict=True)):
            row, sample, flagged = rows[place], samples[place], p_value <= self.reasons_up_to
            if np.isnan(p_value):
                self.fail(row, sample, "its score is not a finite number")
                continue
            reason = with_note(verdicts.reasons[place], known)
            values = (score, p_value, flagged, verdicts.classes[place], reason, None, *columns)
            self._append(row, sample, values, known=known)
            group = self._groups.setdefault(sample.group, len(self._groups)) if sample.group else -1 - row
            explainer = partial(explain, row, sample)
            self._highlights.add(signals, place, row, score, group, flagged=flagged, known=known, explain=explainer)

    def end_batch(self) -> None:
        """Call this where all rows up to some point have been given."""
        if self._rows and (len(self._rows) >= _ROWS_A_CHUNK or self._streams):
            self._flush()
            if self._write and self._streams:
                self._write(self._chunks[-1].select(self._schema.names))
            if len(self._chunks) >= 64 and len(self._chunks[-64]) < _ROWS_A_CHUNK:
                self._chunks[-64:] = [pa.concat_tables(self._chunks[-64:]).combine_chunks()]

    def finish(self) -> Results:
        self._flush()
        whole = pa.concat_tables(self._chunks)
        if (np.diff(whole["row"].to_numpy()) < 0).any():  # sorting makes a copy
            whole = whole.sort_by("row")
        table = whole.select(self._schema.names)
        if self._run.false_discovery:
            table = _by_discovery(table, whole["known"].to_numpy(), self._run.false_discovery)
        if self._write:
            self._write(table.slice(0, 0) if self._streams else table)
        return Results(self._run, table, whole.select(_ORIGINS.names), self._highlights)

    @property
    def _streams(self) -> bool:
        """Verdicts that depend on the whole batch can be written only at its end."""
        return bool(self._write) and not self._run.false_discovery and not self._run.calibration.own

    def _append(self, row: int, sample: Sample, values: tuple[Any, ...], *, known: bool) -> None:
        file = os.fsencode(sample.data) if isinstance(sample.data, Path) else None
        self._rows.append((sample.path, *values, sample.label, sample.group, file, known, row))

    def _flush(self) -> None:
        schema = pa.schema([*self._schema, *_ORIGINS, pa.field("row", pa.int64())])
        rows = sorted(self._rows, key=lambda values: values[-1])
        columns = list(zip(*rows, strict=True)) or [()] * len(schema)
        self._chunks.append(
            pa.table([pa.array(c, f.type) for c, f in zip(columns, schema, strict=True)], schema=schema)
        )
        self._rows = []


def _by_discovery(table: pa.Table, known: np.ndarray, rate: float) -> pa.Table:
    p_values = table["p_value"].to_numpy()
    scored, flagged = ~np.isnan(p_values), np.zeros(len(table), bool)
    flagged[scored] = discoveries(p_values[scored], rate)
    reasons = [
        reason if found else with_note(None, seen)
        for reason, found, seen in zip(table["reason"].to_pylist(), flagged, known, strict=True)
    ]
    table = table.set_column(table.schema.get_field_index("is_ood"), "is_ood", pa.array(flagged, mask=~scored))
    return table.set_column(table.schema.get_field_index("reason"), "reason", pa.array(reasons, pa.string()))

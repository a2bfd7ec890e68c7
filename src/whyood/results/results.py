"""The verdicts on a batch of images."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pyarrow as pa

from whyood.errors import UsageError, join_first
from whyood.extraction.input_table import list_failures
from whyood.images import Images, Sample, open_source
from whyood.io.atomic import StrPath
from whyood.io.write_tables import write_table
from whyood.results import saving
from whyood.results.copy_flagged import Flagged, copy_ranked
from whyood.results.explanation import Explanation
from whyood.results.flagged_name import FlaggedName
from whyood.results.region_files import delete_masks, name_masks, refuse_other_files, write_boxes, write_mask
from whyood.results.regions import RegionBox, draw_mask
from whyood.results.run_info import RunInfo
from whyood.results.summary import Rate, Summary, count_rates, summarise
from whyood.results.table import DETAILS, VERDICT_COLUMNS, pick_detector_scores, read_score_table
from whyood.results.verdicts import has_known_note

if TYPE_CHECKING:
    import pandas as pd


MOST_EXPLAINED = 24
"""How many flagged images are explained, and shown in a report, unless the user says otherwise."""


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The verdicts on some images: one row for each input, in input order.

    `Monitor.score`, `Monitor.check` and `Results.load` make them. They are plain data, which holds no model and
    reads no image again, so they can be pickled, sliced, joined and saved. An input that couldn't be read has an
    `error`, and no verdict. Iterating gives each row as a dict.

    Example:
        >>> results = monitor.score("photos/monday") + monitor.score("photos/tuesday")
        >>> print(results)  # how many are flagged, beside how many chance would give
        >>> results[0]["p_value"], results[results.rejected].to_pandas()
        >>> results.report("report.html")
    """

    run: RunInfo
    _table: pa.Table
    _details: pa.Table
    """A row of `DETAILS` beside each row of the table."""
    _explanations: Mapping[int, Explanation] = field(default_factory=dict)
    """By row."""
    _samples: Mapping[int, Sample] = field(default_factory=dict)
    """Flagged images that have no file of their own, by row. They are not saved."""

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches(10_000):
            yield from batch.to_pylist()

    @overload
    def __getitem__(self, rows: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, rows: slice | Sequence[int] | np.ndarray | pd.Series) -> Results: ...
    def __getitem__(self, rows: Any) -> dict[str, Any] | Results:
        """Return one row as a dict; or for a slice, row numbers or a true or false for each row, those results."""
        if isinstance(rows, int | np.integer):
            return self._table.slice(range(len(self))[rows], 1).to_pylist()[0]
        index = rows if isinstance(rows, slice) else np.asarray(rows, None if len(rows) else int)
        chosen = np.arange(len(self))[index]
        table, details = self._table.take(chosen), self._details.take(chosen)
        explanations, samples = _take_rows(self._explanations, chosen), _take_rows(self._samples, chosen)
        return Results(replace(self.run, skipped=0), table, details, explanations, samples)

    def __add__(self, other: Results) -> Results:
        """Join two results, as `concat` does."""
        return Results.concat([self, other]) if isinstance(other, Results) else NotImplemented

    def __repr__(self) -> str:
        return str(self.summary)

    def _repr_html_(self) -> str:
        from whyood.report.html import wrap_in_frame
        from whyood.report.results import render_results

        return wrap_in_frame(render_results(self, most=6))

    @property
    def flagged(self) -> list[str]:
        """The paths of the unusual images. `Monitor.explain` takes one, also where it names an image in memory."""
        paths = self._table["path"].filter(self._table["is_ood"]).to_pylist()
        for index, row in enumerate(np.flatnonzero(self._table["is_ood"].fill_null(False)).tolist()):
            if row in self._samples:
                paths[index] = FlaggedName(paths[index])
                paths[index].sample = self._samples[row]
        return paths

    @property
    def failed(self) -> list[tuple[str, str]]:
        """The path of each input that has no score, and why."""
        return list_failures(self._table)

    @property
    def scores(self) -> np.ndarray:
        """Each input's score, which is higher for a more unusual one, and NaN where there is an error."""
        return self._table["score"].to_numpy()

    @property
    def p_values(self) -> np.ndarray:
        """The share of normal images that score at least as high as each input; NaN where there is an error."""
        return self._table["p_value"].to_numpy()

    @property
    def rejected(self) -> np.ndarray:
        """True for each input that is flagged or has no verdict: those that a guard should not pass."""
        return self._table["is_ood"].fill_null(True).to_numpy()

    @cached_property
    def regions(self) -> list[RegionBox]:
        """The unusual regions of the flagged images, in input order, with each image's strongest first.

        An image that is unusual only as a whole has none. Nor have results that were loaded from a score table.
        """
        return [
            RegionBox(row, self._table["path"][row].as_py(), **box)
            for row in np.flatnonzero(self._table["is_ood"].fill_null(False)).tolist()
            for box in (self._details["outline"][row].as_py() or {"boxes": ()})["boxes"]
        ]

    def mask(self, row: int) -> np.ndarray:
        """Show which pixels of one image are in its `regions`.

        Args:
            row: The image's position.

        Returns:
            Booleans (height, width) for the upright source image. All are false unless it is flagged.

        Raises:
            UsageError: The image's size is not known, since it couldn't be read or the results are from a table.
        """
        (details,) = self._details.slice(range(len(self))[row], 1).to_pylist()
        if details["width"] is None:
            raise UsageError(f"{self[row]['path']} has no mask, since it was not read as an image")
        return draw_mask(details["outline"] if self[row]["is_ood"] else None, (details["width"], details["height"]))

    def save_boxes(self, path: StrPath) -> None:
        """Write `regions` as COCO JSON, with an entry in `images` for each image that was read.

        Args:
            path: The file to write.

        Raises:
            WhyoodError: The file can't be written. An earlier one is left as it was.
        """
        columns = self._table["path"], self._details["width"], self._details["height"]
        images = enumerate(zip(*(column.to_pylist() for column in columns), strict=True))
        write_boxes(path, [(row, name, width, height) for row, (name, width, height) in images if width], self.regions)

    def save_masks(self, folder: StrPath) -> list[Path]:
        """Write a PNG of each image that has `regions`: 255 in them and 0 elsewhere, at the source image's size.

        Args:
            folder: Where to write them, in the images' own subfolders and under their names. It is made if need be.
                An earlier mask of an image that now has no region is deleted.

        Returns:
            The files, in input order.

        Raises:
            UsageError: A file that is not such a mask would be replaced. Nothing is then written.
            WhyoodError: A file can't be written.
        """
        files = name_masks(folder, self._table["path"].to_pylist())
        wanted = {box.row: files[box.row] for box in self.regions}
        refuse_other_files(wanted.values())
        delete_masks(set(files) - set(wanted.values()))
        for row, file in wanted.items():
            write_mask(file, self.mask(row))
        return list(wanted.values())

    @cached_property
    def summary(self) -> Summary:
        """The counts, the number of alarms that chance would give, and the test for drift."""
        return summarise(self.run, self._table, self._details)

    def rates(self, by: Literal["label", "group", "predicted_class"] = "label") -> list[Rate]:
        """Count the images and the alarms of each label, group or predicted class.

        Args:
            by: What to count by.

        Returns:
            A `Rate` for each name, the highest rate first. Images without one are left out.

        Raises:
            UsageError: `by` is none of the three.
        """
        return count_rates(self._table, self._details, by)

    def to_arrow(self) -> pa.Table:
        """Return the score table.

        Returns:
            The columns `path`, `score`, `p_value`, `is_ood`, `predicted_class`, `reason` and `error`, and a
            `score_<detector>` for each detector.
        """
        return self._table

    def to_pandas(self) -> "pd.DataFrame":  # noqa: UP037 (quoted, so that `inspect.signature` works)
        """Return the score table as a DataFrame.

        Returns:
            The columns of `to_arrow`. `is_ood` is a nullable boolean, so that a missing verdict is never false.
        """
        import pandas as pd

        return self._table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)

    def save(self, path: StrPath) -> None:
        """Write the results to a file.

        Args:
            path: A .csv, .parquet or .jsonl file gets the score table. A .whyood file also gets what the summary
                and the report need, which includes pictures of flagged and of normal images.

        Raises:
            UsageError: The name has another suffix.
            WhyoodError: The file can't be written. An earlier one is left as it was.
        """
        if Path(path).suffix.lower() == saving.SUFFIX:
            saving.write_parts(
                path,
                {"run": self.run, "table": self._table, "details": self._details, "explanations": self._explanations},
            )
        else:
            write_table(self._table, path)

    @classmethod
    def load(cls, path: StrPath) -> Results:
        """Read results that `save`, or a command's `-o`, wrote.

        Args:
            path: A .whyood file, or a score table as .csv, .parquet or .jsonl.

        Returns:
            The results. A table doesn't hold the threshold, the labels or any pictures, so its summary gives no
            number expected by chance, and its report only lists the flagged images.

        Raises:
            WhyoodError: The file is missing, damaged, or holds something else.
        """
        if Path(path).suffix.lower() == saving.SUFFIX:
            parts = saving.read_parts(path)
            return cls(parts["run"], parts["table"], parts["details"], parts["explanations"])
        table = read_score_table(path)
        details = {column.name: pa.nulls(len(table), column.type) for column in DETAILS}
        details["known"] = pa.array(map(has_known_note, table["reason"].to_pylist()), pa.bool_())
        return cls(RunInfo(str(path)), table, pa.table(details, schema=DETAILS))

    @classmethod
    def concat(cls, parts: Iterable[Results]) -> Results:
        """Join results end to end. No verdict changes.

        Args:
            parts: Results of monitors with the same detectors.

        Returns:
            All their rows. Unless they were judged by one threshold, the summary gives no number expected by chance.

        Raises:
            UsageError: There are no parts, or their tables have different columns.
        """
        parts = list(parts)
        if len({tuple(part._table.column_names) for part in parts}) != 1:
            raise UsageError("to join results, give one or more that have the same detectors")
        first, start = parts[0].run, 0
        explanations: dict[int, Explanation] = {}
        samples: dict[int, Sample] = {}
        for part in parts:
            samples |= {start + row: sample for row, sample in part._samples.items()}
            explanations |= {start + row: explanation for row, explanation in part._explanations.items()}
            start += len(part)
        run = first if all(first.has_same_threshold(part.run) for part in parts) else RunInfo("")
        source = join_first(dict.fromkeys(part.run.source for part in parts))
        run = replace(run, source=source, skipped=sum(part.run.skipped for part in parts))
        table, details = (pa.concat_tables([getattr(part, name) for part in parts]) for name in ("_table", "_details"))
        return cls(run, table, details, explanations, samples)

    def report(self, path: StrPath, most: int | None = None) -> None:
        """Write one HTML file that opens offline, with the summary and the most unusual images.

        Args:
            path: The file to write.
            most: How many flagged images to show. By default, all that were explained when they were scored,
                which is 24 unless `explain=` said otherwise.

        Raises:
            WhyoodError: The file can't be written.
        """
        from whyood.report.html import write_page
        from whyood.report.results import render_results

        write_page(render_results(self, most), path)

    def copy_flagged(self, folder: StrPath, images: Images | None = None) -> list[Path]:
        """Copy the flagged images into a folder, each named by its rank. No file there is replaced.

        Args:
            folder: Where to put the copies. It is made if need be.
            images: What was scored. It is needed unless each image was a file of its own.

        Returns:
            The copies, the most unusual first. An image that has gone or changed since is left out, with a warning.

        Raises:
            UsageError: `images` is needed, and was not given.
            WhyoodError: A copy can't be written.
        """
        rows = self._rank_flagged()
        paths, checksums = self._table["path"], self._details["checksum"]
        ranked = [Flagged(row, paths[row].as_py(), checksums[row].as_py()) for row in rows]
        if images is not None:
            return copy_ranked(open_source(images, preprocessed=False), ranked, folder)
        files = [self._details["file"][row].as_py() for row in rows]
        if None in files:
            raise UsageError(f"{self.run.source} doesn't hold its images as files: give them again, as images=")
        samples = [Sample(image.path, Path(os.fsdecode(file))) for image, file in zip(ranked, files, strict=True)]
        return copy_ranked(samples, ranked, folder)

    def most_unusual(self, most: int | None = None) -> list[tuple[Explanation, list[str]]]:
        """List the flagged images that were explained when they were scored, the most unusual first.

        Args:
            most: How many to list. By default, all.

        Returns:
            Each one's explanation, with the paths of the other flagged images of its burst or group.
        """
        paths, found = self._table["path"], []
        for burst in self._list_bursts() if self._explanations else ():
            if explained := [row for row in burst if row in self._explanations]:
                others = [paths[row].as_py() for row in burst if row != explained[0]]
                found.append((self._explanations[explained[0]], others))
        return found[:most]

    def _rank_flagged(self) -> list[int]:
        """List the flagged rows, the highest score first."""
        flagged = np.flatnonzero(self._table["is_ood"].fill_null(False))
        return flagged[np.argsort(-self.scores[flagged], kind="stable")].tolist()

    def _rank_unjudged(self) -> list[int]:
        """List the rows that are beyond all the normal images, the highest score first."""
        assert self.run.calibration is not None
        beyond = np.flatnonzero(self.p_values <= 1 / self.run.calibration.steps)
        return beyond[np.argsort(-self.scores[beyond], kind="stable")].tolist()

    def _list_bursts(self) -> list[list[int]]:
        """Group the flagged rows by burst, with the highest score first."""
        rows = self._rank_flagged() if self.run.gives_verdicts else self._rank_unjudged()
        bursts: dict[object, list[int]] = {}
        for row, burst in zip(rows, self._details["burst"].take(pa.array(rows, pa.int64())).to_pylist(), strict=True):
            bursts.setdefault(("alone", row) if burst is None else burst, []).append(row)
        return list(bursts.values())


def _take_rows[T](by_row: Mapping[int, T], chosen: np.ndarray) -> dict[int, T]:
    """Return the values at the `chosen` rows, by their new rows."""
    return {row: by_row[int(chosen[row])] for row in np.flatnonzero(np.isin(chosen, list(by_row))).tolist()}


def choose_rows_to_explain(results: Results, most: int) -> list[int]:
    """Choose the most unusual image of each of the `most` unusual bursts."""
    return [burst[0] for burst in results._list_bursts()[:most]] if most else []


def add_explanations(results: Results, evidence: Mapping[int, Explanation | None]) -> Results:
    """Return the results with an explanation for some rows. Each states its row's verdict, with or without evidence."""
    explanations = {}
    for number, found in evidence.items():
        row = results[number]
        verdict: dict[str, Any] = {name: row[name] for name in VERDICT_COLUMNS} | {"scores": pick_detector_scores(row)}
        if results.run.calibration:
            verdict["beyond"] = results.run.calibration.describe_beyond(row["score"])
        explanations[number] = replace(found, **verdict) if found else Explanation(**verdict)
    return replace(results, _explanations=explanations)

"""What the result of every kind of run has: tables to look at and to save."""

from dataclasses import dataclass, fields
from pathlib import Path

import pandas as pd
import pyarrow as pa

from whyood.io.atomic import StrPath
from whyood.io.write_tables import write_table


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The figures of one measuring run."""

    summary: pd.DataFrame
    """The main figures, best first where there is a ranking."""
    failures: list[tuple[str, str]]
    """The path of each image that couldn't be read, and why. No figure counts them."""
    notes: list[str]
    """What a reader of the figures should know, in sentences."""

    def save(self, folder: StrPath) -> None:
        """Write each table as a CSV file named after it, and the failures as `errors.csv`.

        Args:
            folder: Where to write them. It is made if need be.

        Raises:
            WhyoodError: A file can't be written.
        """
        tables = {item.name: getattr(self, item.name) for item in fields(self)}
        tables["errors"] = pd.DataFrame(self.failures, columns=["path", "error"])
        for name, table in tables.items():
            if isinstance(table, pd.DataFrame):
                write_table(pa.Table.from_pandas(table, preserve_index=False), Path(folder, f"{name}.csv"))

    def __repr__(self) -> str:
        return "\n".join([self.summary.to_string(index=False, float_format="{:.3f}".format), *self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Outcome):
    """The result of a paper's protocol."""

    metrics: pd.DataFrame
    """Every run of the protocol, a row each."""


def describe_left_out(left_out: dict[str, str]) -> list[str]:
    """Write a note for each detector that was left out."""
    return [f"Left out {name}: it {why}." for name, why in left_out.items()]

"""Reading the measured tables, and writing Markdown."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Measured:
    folder: Path

    def __call__(self, run, table="metrics"):
        return pd.read_csv(self.folder / run / f"{table}.csv")

    def notes(self, run):
        return json.loads((self.folder / run / "notes.json").read_text())


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def beside(ours, theirs=None, digits=1):
    """Our figure, and the paper's in brackets."""
    own = "–" if pd.isna(ours) else f"{ours:.{digits}f}"
    return own if theirs is None else f"{own} ({theirs:.{digits}f})"


def claim(words, holds, evidence):
    return [words, "Holds" if holds else "Doesn't hold", evidence]


def rank(figures, name):
    """1 for the highest."""
    return int(figures.rank(ascending=False, method="min")[name])

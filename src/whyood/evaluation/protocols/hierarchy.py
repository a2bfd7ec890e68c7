"""WordNet's links between ImageNet classes, and grouping the classes under chosen ancestors."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import networkx as nx

from whyood.errors import UsageError, WhyoodError, join_first
from whyood.io.atomic import StrPath
from whyood.io.read_tables import normalise_heading, read_lines, read_records, read_rows

_LINK = re.compile(r"(n\d{8})[\s,;]+(n\d{8})[\s,;]*", re.IGNORECASE)


class Hierarchy:
    """WordNet's links, from a table or from `wordnet.is_a.txt`, which has a parent's id and a child's on each line.

    The table has the columns `wnid` and `path_wnids` (ancestors from the root down, joined by `>`), and may
    name them in `name` and `path`. A class may have several rows.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self._upwards = nx.DiGraph()
        self._ids: dict[str, set[str]] = defaultdict(set)
        records = read_records(read_rows(path), ("wnid", "path_wnids"), path)
        if records is None:
            self._read_links()
        for number, record in records or ():
            self._read_path(number, record)
        if not self._upwards:
            raise WhyoodError(f"{path} lists no classes")

    def group(self, labels: Sequence[str], ancestors: Sequence[str]) -> dict[str, str]:
        """Each label's nearest ancestor, the first listed winning a tie. Labels under none are left out.

        Labels and ancestors are WordNet ids or names.
        """
        wanted: dict[str, str] = {}
        for ancestor in ancestors:
            found = self._find(ancestor, "the ancestor")
            if len(found) > 1:
                raise UsageError(f"{ancestor!r} names {join_first(found)} in {self.path}: give one of these ids")
            if found[0] in wanted:
                raise UsageError(f"the ancestors {wanted[found[0]]!r} and {ancestor!r} are the same")
            wanted[found[0]] = ancestor
        groups = {}
        for label in labels:
            found = self._find(label, "the class")
            # Where a name belongs both to a class and to an inner node, a label means the class.
            found = [wnid for wnid in found if not self._upwards.in_degree(wnid)] or found
            nearest = {self._find_nearest(wnid, list(wanted)) for wnid in found}
            if len(nearest) > 1:
                raise WhyoodError(f"the class {label!r} may be {join_first(found)}: label the images by WordNet id")
            if wnid := nearest.pop():
                groups[label] = wanted[wnid]
        return groups

    def _find_nearest(self, wnid: str, ancestors: list[str]) -> str | None:
        checkpoints = nx.single_source_shortest_path_length(self._upwards, wnid)
        return min(
            (ancestor for ancestor in ancestors if ancestor in checkpoints), key=checkpoints.__getitem__, default=None
        )

    def _find(self, name: str, role: str) -> list[str]:
        if name.strip().lower() in self._upwards:
            return [name.strip().lower()]
        if normalise_heading(name) not in self._ids:
            kinds = "an id or a name" if self._ids else "an id such as n00015388"
            raise WhyoodError(f"expected {role} {name!r} in {self.path}, as {kinds}")
        return sorted(self._ids[normalise_heading(name)])

    def _read_links(self) -> None:
        for number, line in read_lines(self.path):
            link = _LINK.fullmatch(line)
            if link is None:
                raise WhyoodError(
                    f"{self.path}, line {number}: expected a parent's WordNet id and a child's, or a table with "
                    "the columns wnid and path_wnids"
                )
            self._upwards.add_edge(link[2].lower(), link[1].lower())

    def _read_path(self, number: int, record: dict[str, str]) -> None:
        if not (record.get("wnid") and record.get("pathwnids")):
            raise WhyoodError(f"{self.path}, line {number}: expected a wnid and its path_wnids")
        ids = [wnid.strip().lower() for wnid in (*record["pathwnids"].split(">"), record["wnid"])]
        self._upwards.add_edges_from(pairwise(reversed(ids)))
        names = record["path"].split(">") if record.get("path") else [""] * (len(ids) - 1)
        if len(names) != len(ids) - 1:
            raise WhyoodError(f"{self.path}, line {number}: path and path_wnids differ in length")
        for name, wnid in zip((*names, record.get("name", "")), ids, strict=True):
            if normalise_heading(name):
                self._ids[normalise_heading(name)].add(wnid)

"""The folders that a list of relative paths implies."""

from collections import Counter
from collections.abc import Iterable, Iterator


class Tree:
    """The folders that hold some files. A folder's path ends in a slash, and that of the top one is empty."""

    def __init__(self, names: Iterable[str]) -> None:
        counts = Counter([name.rpartition("/")[0] for name in names])
        self.own = Counter({folder and f"{folder}/": count for folder, count in counts.items()})
        """The number of files directly in each folder."""
        self.below: dict[str, int] = {"": 0}
        """The number of files in each folder at any depth."""
        self.children: dict[str, list[str]] = {}
        for folder, count in self.own.items():
            self.below[""] += count
            while folder:
                parent = folder[: folder.rfind("/", 0, -1) + 1]
                if folder not in self.below:
                    self.children.setdefault(parent, []).append(folder[len(parent) : -1])
                self.below[folder] = self.below.get(folder, 0) + count
                folder = parent

    def walk(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each folder that has subfolders, the higher ones first, with the names of those."""
        return iter(sorted(self.children.items(), key=lambda item: (item[0].count("/"), item[0])))

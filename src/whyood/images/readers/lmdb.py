"""Images in LMDB databases, as LSUN ships them: a folder `<scene>_<split>_lmdb` of encoded images."""

import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from whyood.errors import WhyoodError, first_line
from whyood.images.locations import Location
from whyood.images.readers.splits import advise_split, choose_split
from whyood.images.sample import FitLimits, Sample, Source

_DATA = "data.mdb"
_NAME = re.compile(r"(.+?)(?:_(train|val|test))?(?:[_.]lmdb)?", re.IGNORECASE | re.DOTALL)

# LMDB allows a process to have each database open only once.
_environments: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()
_opening = threading.Lock()


def is_lmdb(path: Location) -> bool:
    """Whether `path` is a database, or a folder of them."""
    return isinstance(path, Path) and bool(list_databases(path))


def list_databases(path: Path) -> list[Path]:
    """The database that `path` is, or those directly inside it."""
    if (path / _DATA).is_file():
        return [path]
    return sorted(file.parent for file in path.glob(f"*/{_DATA}"))


def parse_database_name(database: Path) -> tuple[str, str | None]:
    """Return the scene and the split: `church_outdoor` and `train` for `church_outdoor_train_lmdb`."""
    name = _NAME.fullmatch(database.absolute().name)
    return (name[1], name[2] and name[2].lower()) if name else ("", None)


def open_lmdb(path: Path, groups: str | None = None) -> Source:
    """Stream each database in key order. An image's label is the scene in its folder's name."""
    if groups not in (None, "folder", "none"):
        raise WhyoodError(f"{path} is LMDB, so it has no column {groups!r}: use --groups folder")
    opened = {folder: _open_environment(folder) for folder in list_databases(path)}

    def samples() -> Iterator[Sample]:
        import lmdb

        for folder, environment in opened.items():
            scene, group = parse_database_name(folder)[0], str(folder) if groups == "folder" else None
            try:
                with environment.begin() as reading:
                    for key, value in reading.cursor():
                        yield Sample(f"{folder}/{key.decode(errors='backslashreplace')}", value, scene, group)
            except lmdb.Error as error:
                raise WhyoodError(f"{folder} is damaged: {first_line(error)}") from error

    total = sum(environment.stat()["entries"] for environment in opened.values())
    return Source(str(path), samples, total, [], lambda: FitLimits(_check_splits(path, list(opened))))


def _check_splits(path: Path, databases: list[Path]) -> str | None:
    """Say why databases can't be learnt from together, if they are of several splits."""
    splits = {split for _, split in map(parse_database_name, databases) if split}
    return advise_split(path, splits, f'"{path}/*_{choose_split(splits)}*lmdb"') if len(splits) > 1 else None


def _open_environment(folder: Path) -> Any:
    try:
        import lmdb
    except ImportError as error:
        raise WhyoodError(f"{folder} is an LMDB database: pip install 'whyood[lmdb]' to read it") from error
    status = (folder / _DATA).stat()
    with _opening:
        environment = _environments.get((status.st_dev, status.st_ino))
        if environment is None:
            try:
                environment = lmdb.open(str(folder), readonly=True, lock=False, create=False, readahead=False)
            except lmdb.Error as error:
                raise WhyoodError(f"can't read {folder} as LMDB: {first_line(error)}") from error
            _environments[status.st_dev, status.st_ino] = environment
    # The file is mapped into memory, so reading past the end of a cut-off one would kill the process.
    expected = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if status.st_size < expected:
        raise WhyoodError(f"{folder / _DATA} is cut short: it has {status.st_size:,} of {expected:,} bytes")
    return environment

"""What the models made of each image, kept on disk so that no image goes through a model twice.

It is one SQLite file, whose transactions make it safe under concurrent runs and kills.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from whyood.errors import UsageError, WhyoodError, first_line

log = logging.getLogger(__name__)

DEFAULT_GIGABYTES = 5.0
_EVICTED_AT_ONCE = 64


def cache_path() -> Path:
    return Path(os.environ.get("WHYOOD_CACHE") or user_cache_path("whyood")) / "features.sqlite"


def cache_limit() -> int:
    """The most bytes that the cache may hold."""
    text = os.environ.get("WHYOOD_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"WHYOOD_CACHE_GB must be a number of gigabytes, not {text!r}") from error


def cached_entries() -> int:
    if not cache_path().exists():
        return 0
    try:
        with closing(_connect(cache_path())) as database:
            return int(database.execute("SELECT count(*) FROM entries").fetchone()[0])
    except sqlite3.Error as error:
        raise WhyoodError(f"can't read {cache_path()} ({first_line(error)}): run `whyood cache --clear`") from error


def clear_cache() -> None:
    """Empty the file in place, since other runs may have it open. Only a damaged one is deleted."""
    if not cache_path().exists():
        return
    try:
        with closing(_connect(cache_path())) as database:
            database.executescript("DELETE FROM entries; VACUUM")
    except sqlite3.OperationalError as error:
        raise WhyoodError(f"can't clear {cache_path()}: {first_line(error)}") from error
    except sqlite3.DatabaseError:
        cache_path().unlink()


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # it holds thumbnails
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, value BLOB)")
    return database


class Cache:
    """Bytes by key, for use from any thread. The oldest go first, and a cache that fails turns itself off."""

    def __init__(self) -> None:
        self._path, self._limit = cache_path(), cache_limit()
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        with self._guarded():
            self._database = _connect(self._path)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._guarded():
            if self._database:
                marks = ",".join("?" * len(keys))
                return dict(self._database.execute(f"SELECT key, value FROM entries WHERE key IN ({marks})", keys))
        return {}

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        with self._guarded():
            if database := self._database:
                with database:
                    database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", entries)
                    oldest = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY rowid LIMIT ?)"
                    while _used(database) > self._limit and database.execute(oldest, [_EVICTED_AT_ONCE]).rowcount:
                        pass

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._database = None
                log.warning("Going on without the cache at %s: %s", self._path, first_line(error))


def _used(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(database.execute(query + "pragma_page_size").fetchone()[0])

"""What the models made of each image, kept on disk so that no image goes through a model twice.

It is one SQLite file, whose transactions make it safe under concurrent runs and kills.
"""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from whyood.errors import UsageError, WhyoodError, first_line
from whyood.io.atomic import expand_home

log = logging.getLogger(__name__)

DEFAULT_GIGABYTES = 5.0
_RUN = 64  # consecutive entries are kept or dropped together
_OVERHEAD = 64  # bytes an entry, for its key and the index
_PENDING_BYTES, _PENDING_SECONDS = 16 << 20, 1.0


def get_cache_path() -> Path:
    """Return the path of the cache's file."""
    return expand_home(os.environ.get("WHYOOD_CACHE") or user_cache_path("whyood")) / "features.sqlite"


def get_cache_limit() -> int:
    """The most bytes that the cache may hold."""
    text = os.environ.get("WHYOOD_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return max(0, int(float(text) * 1e9))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"WHYOOD_CACHE_GB must be a number of gigabytes, not {text!r}") from error


def count_entries() -> int:
    """Count the entries in the cache."""
    if not get_cache_path().exists():
        return 0
    try:
        with closing(_connect(get_cache_path())) as database:
            return int(database.execute("SELECT count(*) FROM entries").fetchone()[0])
    except sqlite3.Error as error:
        raise WhyoodError(f"can't read {get_cache_path()} ({first_line(error)}): run `whyood cache --clear`") from error


def clear_cache() -> None:
    """Empty the file in place, since other runs may have it open. Only a damaged one is deleted."""
    if not get_cache_path().exists():
        return
    try:
        with closing(_connect(get_cache_path())) as database:
            database.executescript("DELETE FROM entries; VACUUM")
    except sqlite3.OperationalError as error:
        raise WhyoodError(f"can't clear {get_cache_path()}: {first_line(error)}") from error
    except sqlite3.DatabaseError:
        get_cache_path().unlink()


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # it holds thumbnails
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    try:
        _set_up(database)
    except sqlite3.Error:
        database.close()  # Windows deletes no file that is open
        raise
    return database


def _set_up(database: sqlite3.Connection) -> None:
    if not database.execute("PRAGMA page_count").fetchone()[0]:
        database.execute("PRAGMA auto_vacuum = FULL")  # so that a lower limit shrinks the file
    # No write-ahead log, which fails on network disks. New pages stay in memory, and readers are let in, until commit.
    database.executescript(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_spill = OFF; PRAGMA secure_delete = FAST;"
        "CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, value BLOB)"
    )


class Cache:
    """Bytes by key, for use from any thread. A cache that fails turns itself off.

    The oldest entries go first, but never those that this run has read or written: a set too large to fit would
    push out its own beginning, and the next pass over it would find nothing at all.
    """

    def __init__(self) -> None:
        self._path, self._limit = get_cache_path(), get_cache_limit()
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes, self._written_at = 0, time.monotonic()
        self._in_use: set[int] = set()
        self._full = False
        with self._lock_and_catch():
            self._database = _connect(self._path) if self._limit else None

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the value of each key that is there."""
        with self._lock_and_catch():
            if self._database:
                query = f"SELECT rowid, key, value FROM entries WHERE key IN ({','.join('?' * len(keys))})"
                rows = self._database.execute(query, keys).fetchall()
                self._in_use.update(row[0] // _RUN for row in rows)
                return {key: value for _, key, value in rows}
        return {}

    def put(self, entries: Sequence[tuple[bytes, bytes]]) -> None:
        """Store entries. They are written within about a second, which is all that a kill can lose."""
        with self._lock_and_catch():
            if self._database and not self._full:
                self._pending += entries
                self._pending_bytes += sum(len(value) + _OVERHEAD for _, value in entries)
                if self._pending_bytes > _PENDING_BYTES or time.monotonic() > self._written_at + _PENDING_SECONDS:
                    self._write()

    def close(self) -> None:
        """Write what is pending, and close the file."""
        with self._lock_and_catch():
            self._write()
            if self._database:
                self._database.close()
            self._database = None

    def _write(self) -> None:
        entries, size, database = self._pending, self._pending_bytes, self._database
        self._pending, self._pending_bytes = [], 0
        if database and entries:
            with database:
                database.execute("BEGIN IMMEDIATE")
                if self._evict(database, self._limit - size):
                    first = _find_last_row(database) + 1
                    database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)
                    self._in_use.update(range(first // _RUN, _find_last_row(database) // _RUN + 1))
                else:
                    self._full = True
                    log.info("The cache is full, so the rest is not kept: WHYOOD_CACHE_GB sets its size.")
        self._written_at = time.monotonic()

    def _evict(self, database: sqlite3.Connection, most: int) -> bool:
        """Delete the oldest entries, and tell whether that brought the rest down to `most` bytes."""
        start = 0
        while _count_used_bytes(database) > most:
            (row,) = database.execute("SELECT min(rowid) FROM entries WHERE rowid >= ?", [start]).fetchone()
            if row is None:
                return False
            start = (row // _RUN + 1) * _RUN
            if row // _RUN not in self._in_use:
                database.execute("DELETE FROM entries WHERE rowid >= ? AND rowid < ?", [row, start])
        return True

    @contextmanager
    def _lock_and_catch(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if self._database:
                    self._database.close()
                self._database = None
                damaged = type(error) is sqlite3.DatabaseError
                advice = "; `whyood cache --clear` makes a new one" if damaged else ""
                log.warning("Going on without the cache at %s: %s%s", self._path, first_line(error), advice)


def _find_last_row(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT max(rowid) FROM entries").fetchone()[0] or 0)


def _count_used_bytes(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(database.execute(query + "pragma_page_size").fetchone()[0])

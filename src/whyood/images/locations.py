"""Where a file is: on this machine, as a Path, or behind a URL that fsspec opens, as a `RemotePath`."""

import glob
import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from whyood.errors import ImageError, WhyoodError, first_line
from whyood.images.retries import retry_request
from whyood.io.atomic import expand_home

MAX_FILE_BYTES = 1_000_000_000
MOST_IN_RANGE = 1_000_000

_URL = re.compile(r"([a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)
_SECRET = re.compile(
    r"(?<=://)[^/@\s:]*:[^/@\s]*@|(?<=https://)[^/@\s]*@|(?<=[?&])[\w-]*(sig|token|key|cred|secret|pass|auth)[^&\s]*",
    re.IGNORECASE,
)
_RANGE = re.compile(r"\{(\d{1,12})\.\.(\d{1,12})\}")


class RemotePath:
    """A `path` on an fsspec file system. It is shown as `prefix` and `path`, without any password or token."""

    def __init__(self, system: Any, path: str, prefix: str = "") -> None:
        self.system, self.path, self.prefix = system, path, prefix

    def __repr__(self) -> str:
        return _SECRET.sub("", self.prefix + self.path if self.prefix else self.system.unstrip_protocol(self.path))

    def with_path(self, path: str) -> RemotePath:
        """Return another path on the same file system."""
        return RemotePath(self.system, path, self.prefix)

    def __truediv__(self, name: str) -> RemotePath:
        return self.with_path(posixpath.join(self.path, name))

    @property
    def parent(self) -> RemotePath:
        """The folder that holds it."""
        return self.with_path(posixpath.dirname(self._plain))

    @property
    def name(self) -> str:
        """Its last part."""
        return posixpath.basename(self._plain)

    @property
    def suffix(self) -> str:
        """The suffix of its name."""
        return PurePosixPath(self.name).suffix

    @property
    def _plain(self) -> str:
        return self.path.partition("?")[0] if "://" in self.path else self.path

    def open(self, mode: str) -> BinaryIO:
        """Open the file."""
        try:
            return self.system.open(self.path, mode)
        except KeyError as error:  # how most versions of fsspec say that a zip file has no such member
            raise FileNotFoundError(self.path) from error

    def exists(self) -> bool:
        """Tell whether there is such a file or folder."""
        with read_errors(self):
            return self.system.exists(self.path)

    def is_dir(self) -> bool:
        """Tell whether it is a folder."""
        with read_errors(self):
            return self.system.isdir(self.path)

    def is_file(self) -> bool:
        """Tell whether it is a file."""
        with read_errors(self):
            return self.system.isfile(self.path)

    def list_files(self) -> list[str]:
        """The paths of the files below this folder, relative to it."""
        start = self.path.rstrip("/") + "/" if self.path else ""
        with read_errors(self):
            found = self.system.find(self.path, detail=True)
        return [
            path.removeprefix(start)
            for path, details in found.items()
            if path.startswith(start) and not _is_folder_marker(path, details)
        ]


def _is_folder_marker(path: str, details: dict[str, Any]) -> bool:
    """Tell whether a key is the empty one that stands for a folder in a bucket: `cats/`, `cats` or `cats_$folder$`."""
    is_empty_file = details["type"] == "file" and details.get("size") == 0
    return is_empty_file and (path.endswith("_$folder$") or "." not in posixpath.basename(path))


Location = Path | RemotePath


def locate(name: str | os.PathLike[str]) -> Location:
    """Turn a file's name or URL into its location."""
    if not is_url(name):
        return expand_home(name)
    import fsspec
    from fsspec.implementations.local import LocalFileSystem

    protocol = str(name).rpartition("::")[2].partition("://")[0]
    options = {protocol: {"middlewares": (retry_request,)}} if protocol in ("http", "https") else {}
    with read_errors(name):
        system, path = fsspec.url_to_fs(name, **options)
    return Path(path) if isinstance(system, LocalFileSystem) else RemotePath(system, path)


def is_url(name: object) -> bool:
    """Tell whether a name is a URL."""
    return isinstance(name, str) and bool(_URL.match(name))


def expand_pattern(name: str | os.PathLike[str]) -> list[Location]:
    """The locations that a name with `*` or a range such as `{000..012}` stands for, unless a file has that name."""
    location, text = locate(name), os.fspath(name)
    if not ("*" in text or _RANGE.search(text)) or (isinstance(location, Path) and os.path.lexists(location)):
        return [location]
    if found := _RANGE.search(text):
        numbers = range(int(found[1]), int(found[2]) + 1)
        if not 0 < len(numbers) <= MOST_IN_RANGE:
            raise WhyoodError(f"the range {found[0]} must hold from 1 to {MOST_IN_RANGE:,} numbers")
        return [locate(f"{text[: found.start()]}{n:0{len(found[1])}}{text[found.end() :]}") for n in numbers]
    return match_pattern(location)


def match_pattern(location: Location) -> list[Location]:
    """Return the files and folders that a location with `*` stands for, in name order."""
    if isinstance(location, Path):
        matches: list[Location] = [Path(path) for path in sorted(glob.glob(str(location), recursive=True))]  # noqa: PTH207
    else:
        with read_errors(location):
            found = location.system.glob(location.path, detail=True)
        matches = [location.with_path(path) for path in sorted(found) if not _is_folder_marker(path, found[path])]
    if not matches:
        raise WhyoodError(f"nothing matches {location}")
    return matches


def read_bytes(location: Location) -> bytes:
    """A whole file, or an ImageError with the cause."""
    try:
        if isinstance(location, Path):
            status = location.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ImageError("not a regular file")
            check_size(status.st_size)
            return location.read_bytes()
        with location.open("rb") as stream:
            check_size(getattr(stream, "size", None) or location.system.size(location.path) or 0)
            content = bytearray()
            while chunk := stream.read(1 << 24):  # a server need not state the size
                content += chunk
                check_size(len(content))
            return bytes(content)
    except Exception as error:  # each file system has errors of its own
        raise ImageError(describe_cause(error)) from error


def check_size(size: int) -> None:
    """Raise ImageError for a file past the size limit."""
    if size > MAX_FILE_BYTES:
        raise ImageError(f"{size / 1e6:,.0f} MB is over the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB for one image")


@contextmanager
def read_errors(location: object) -> Iterator[None]:
    """Turn the errors of a file system, or of the library that reads a format, into one line about `location`."""
    try:
        yield
    except WhyoodError:
        raise
    except Exception as error:
        raise WhyoodError(_SECRET.sub("", f"can't read {location}: {describe_cause(error)}")) from error


def describe_cause(error: BaseException) -> str:
    """Say why a read failed, without any password or token."""
    if isinstance(error, FileNotFoundError):  # which fsspec also raises for a server that refuses or is down
        cause = error.__cause__  # a KeyError, for a member of a zip file
        return describe_cause(cause) if cause and not isinstance(cause, KeyError) else "No such file or directory"
    return _SECRET.sub("", getattr(error, "strerror", None) or first_line(error))

"""Paths that go on inside a file, such as `set.zip/train`, `set.tar/*/train` and `set.npz/x_train`."""

import os
import re
from fnmatch import fnmatchcase

from whyood.images.locations import Location, is_url, locate

_CONTAINER = re.compile(r"\.(zip|npz|tgz|tar(\.(gz|bz2|xz))?)(?=[/\\])", re.IGNORECASE)


def split_container(name: str | os.PathLike[str]) -> tuple[Location, str] | None:
    """Return the zip, tar or npz file that a name leads into, and the rest of the name; or None."""
    text, query, start = os.fspath(name), "", 0
    if is_url(text):
        text, mark, query = text.partition("?") if text.startswith("http") else (text, "", "")
        query = mark + query
        start = text.find("/", text.rfind("://") + 3)  # a host's name may end in .zip
    for found in _CONTAINER.finditer(text, start) if start >= 0 else ():
        if (file := locate(text[: found.end()] + query)).is_file():
            return file, text[found.end() :].replace("\\", "/").strip("/")
    return None


def is_within(member: str, inner: str) -> bool:
    """Tell whether a member's path is `inner`, which may hold `*`, or lies below it."""
    if "*" not in inner:
        return not inner or member == inner or member.startswith(f"{inner}/")
    parts, patterns = member.split("/"), inner.replace("[", "[[]").split("/")
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns, strict=False))

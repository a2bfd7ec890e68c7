"""The errors that whyood raises on purpose. Each message is one line that a user can act on."""

from collections.abc import Iterable


class WhyoodError(ValueError):
    """Something is wrong with the input, and the message says what."""


class UsageError(WhyoodError):
    """An option or setting is unknown, missing or out of range."""


class NotFittedError(WhyoodError):
    """A monitor or detector was used before `fit`."""


class UnsuitedError(WhyoodError):
    """A detector can't work with this model or data. The message completes "<detector> ..."."""


class ImageError(WhyoodError):
    """One image can't be read or scored. It gets an error row, and the run goes on."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, for use inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def join_first(names: Iterable[object], most: int = 4) -> str:
    """Name a few of many things: `a, b, c, d and 7 more`."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest

"""What the commands print: results on standard output, and messages on standard error."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from whyood.errors import WhyoodError
from whyood.io.atomic import expand_home

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Spell out the control characters that a file name may hold, so that a terminal doesn't obey them."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def print_message(text: str, *, one_line: bool = False) -> None:
    """Print to standard error, if that is still open. With `one_line`, line breaks are spelled out too."""
    try:
        print(escape_controls(text.replace("\n", "\\n") if one_line else text), file=sys.stderr)
    except OSError:
        _discard_from_now(sys.stderr)


def print_result(text: str) -> None:
    """Print to standard output."""
    with standard_output():
        print(text, flush=True)


@contextmanager
def standard_output() -> Iterator[None]:
    """Write to standard output inside the block. A reader that has had enough, as `head` does, is no error."""
    try:
        yield
    except OSError as error:
        _discard_from_now(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise WhyoodError(f"can't write to standard output: {error.strerror}") from error


def _discard_from_now(stream: TextIO) -> None:
    """Point a stream that has failed at nothing, so that Python's last flush doesn't fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), one_line=True)


@contextmanager
def show_log() -> Iterator[None]:
    """Print the library's log inside the block."""
    log, handler = logging.getLogger("whyood"), _MessageHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def print_saved(path: Path) -> None:
    """Say that a file was written, and how large it is."""
    print_message(f"Saved {path} ({expand_home(path).stat().st_size / 1e6:.1f} MB)")

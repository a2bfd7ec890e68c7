"""What the commands say on standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Spell out the control characters that a file name may hold, so that a terminal doesn't obey them."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def print_message(text: str, *, one_line: bool = False) -> None:
    """Print to standard error. With `one_line`, line breaks are spelled out too."""
    print(escape_controls(text.replace("\n", "\\n") if one_line else text), file=sys.stderr)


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

"""What the commands say on standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """With the control characters that a file name may hold spelled out, so that a terminal doesn't obey them."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def say(text: str, *, one_line: bool = False) -> None:
    print(harmless(text.replace("\n", "\\n") if one_line else text), file=sys.stderr)


class _Sayer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), one_line=True)


@contextmanager
def show_log() -> Iterator[None]:
    log, handler = logging.getLogger("whyood"), _Sayer()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)

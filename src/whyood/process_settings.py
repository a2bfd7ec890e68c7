"""Changing another library's setting for the length of a block, where it has only one for the whole process."""

import threading
from collections.abc import Callable
from typing import Any


class TemporarySetting:
    """Sets `owner.name` to `choose(its value)` while any thread is inside `with`, and then puts it back."""

    def __init__(self, owner: object, name: str, choose: Callable[[Any], Any]) -> None:
        self._owner, self._name, self._choose = owner, name, choose
        self._lock, self._inside = threading.Lock(), 0
        self._before: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = getattr(self._owner, self._name)
                setattr(self._owner, self._name, self._choose(self._before))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                setattr(self._owner, self._name, self._before)

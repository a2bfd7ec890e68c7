"""Progress bars on standard error. The library is silent until someone enters `shown()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw a bar for each long step inside the block, where standard error is a terminal.

    Example:
        >>> with whyood.progress.shown(): monitor.fit("photos/normal")
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _bars.set(bars)
    try:
        yield
    finally:
        _bars.reset(token)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Mark a long step. Call the yielded function with the number of units just done."""
    bars = _bars.get()
    if bars is None or bars.disable:
        yield lambda done: None
        return
    bar = bars.add_task(description, total=total)
    bars.start()
    try:
        yield lambda done: bars.advance(bar, done)
    finally:
        bars.remove_task(bar)
        if not bars.tasks:  # results may be printed next
            bars.stop()

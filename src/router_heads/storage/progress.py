"""Shows how far a loop has come, once it has run for long enough that someone is waiting."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

log = logging.getLogger(__name__)
_Item = TypeVar("_Item")
QUIET_SECONDS = 1.0  # a loop that ends sooner shows nothing; it is also the least time between two lines
_MOST_LINES = 20
_is_inside_a_loop = ContextVar("is_inside_a_loop", default=False)


def with_progress(items: Sequence[_Item], task: str) -> Iterator[_Item]:
    """Yield the items, and show the share that is done: as a bar on a terminal, and as log lines elsewhere.

    Only the outermost of nested loops is shown, and none where the log's level hides notes.
    """
    if _is_inside_a_loop.get() or not log.isEnabledFor(logging.INFO):
        yield from items
        return
    from rich.console import Console  # late, since a deployment imports the kinds of plan and has no rich
    from rich.progress import Progress

    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, redirect_stdout=False)
    bar_task = bar.add_task(task, total=len(items))
    shown_at = time.monotonic()
    shown_count = 0
    _is_inside_a_loop.set(True)
    try:
        for count, item in enumerate(items, 1):
            yield item
            bar.advance(bar_task)
            is_due = time.monotonic() - shown_at >= QUIET_SECONDS and count < len(items)
            if is_due and console.is_terminal:
                bar.start()
            elif is_due and count - shown_count >= len(items) / _MOST_LINES:
                log.info("%s: %d%%", task, 100 * count // len(items))
                shown_at = time.monotonic()
                shown_count = count
    finally:
        _is_inside_a_loop.set(False)
        if bar.live.is_started:
            bar.stop()

"""Work that goes on beside a block of code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cgsweep.core.errors import CgsweepError


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `action` after each pause, from a thread. It outlasts a server that is down."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(CgsweepError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()

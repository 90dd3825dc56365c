"""Periodic work in a background thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cgsweep.core.errors import CgsweepError


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` every `seconds` from a thread, while the `with` block runs.

    A `CgsweepError` is ignored, so the calls continue after an outage of the database.
    """
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            with suppress(CgsweepError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()

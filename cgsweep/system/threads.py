"""Periodic work in a background thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cgsweep.core.errors import CgsweepError

_log = logging.getLogger(__name__)


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` every `seconds` from a thread, while the `with` block runs.

    The calls continue after any error. An unexpected one is logged, once for each run of failures.
    """
    stopped = threading.Event()

    def repeat() -> None:
        failing = False
        while not stopped.wait(seconds):
            try:
                action()
                failing = False
            except CgsweepError:  # As in an outage of the database, which its callers report.
                continue
            except Exception:
                if not failing:
                    _log.exception("A periodic task failed, and will be tried again.")
                failing = True

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()

"""A sweep's log, which `cgsweep logs` shows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cgsweep.core.settings import Settings, without_passwords


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


class _Handler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported as the sweep's error, and not once for every lost line."""


@contextmanager
def log_of(settings: Settings, sweep_id: str) -> Iterator[logging.Logger]:
    path = settings.log(sweep_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _Handler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.Logger(sweep_id, logging.INFO)
    log.addHandler(handler)
    try:
        yield log
    finally:
        with suppress(OSError):
            handler.close()

"""A sweep's log. It is kept in the database, which a driver on any machine can reach."""

import logging
import sys
from collections.abc import Sequence

from sqlalchemy import insert, select
from sqlalchemy.exc import IntegrityError

from cgsweep.core.errors import UnavailableError
from cgsweep.store.database import Database
from cgsweep.store.tables import log_lines
from cgsweep.store.writer import safe_text


class _DatabaseHandler(logging.Handler):
    def __init__(self, database: Database, sweep_id: str):
        super().__init__()
        self._database, self._id = database, sweep_id

    def emit(self, record: logging.LogRecord) -> None:
        text = safe_text(self.format(record))
        try:
            with self._database.write() as connection:
                connection.execute(insert(log_lines).values(sweep=self._id, text=text))
        except (UnavailableError, IntegrityError):
            print(text, file=sys.stderr)


def sweep_logger(database: Database, sweep_id: str) -> logging.Logger:
    """Return a logger that appends to a sweep's log."""
    handler = _DatabaseHandler(database, sweep_id)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.Logger(sweep_id, logging.INFO)
    log.addHandler(handler)
    return log


def read_log(database: Database, ids: Sequence[str]) -> str:
    query = select(log_lines.c.text).where(log_lines.c.sweep.in_(ids)).order_by(log_lines.c.number)
    with database.read() as connection:
        return "".join(f"{line}\n" for line in connection.scalars(query))

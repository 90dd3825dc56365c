"""The database's clock. Leases and the queue's order use it, because machines' clocks differ."""

from typing import Any

from sqlalchemy import Double, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class _UnixTime(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_UnixTime, "sqlite")
def _in_sqlite(*_: Any, **__: Any) -> str:
    return "(julianday('now') - 2440587.5) * 86400"  # The constant is the Julian day of 1970.


@compiles(_UnixTime, "postgresql")
def _in_postgresql(*_: Any, **__: Any) -> str:
    # now() is the transaction's start, which may lie before a long wait for the lock.
    return "CAST(EXTRACT(EPOCH FROM statement_timestamp()) AS DOUBLE PRECISION)"


NOW = select(_UnixTime()).scalar_subquery()
"""The time in Unix seconds. As a subquery, it has one value for all rows of a statement."""

"""Connections, transactions and migrations."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.exc import ArgumentError, DatabaseError, IntegrityError, OperationalError
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from cgsweep.core.errors import InputError, UnavailableError
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.store import tables
from cgsweep.store.reserve import Reserve

_BUSY_SECONDS = 60
_ADVISORY_LOCK = 0x63677377


class Database:
    """A database that opens on first use. Reading one that does not exist creates nothing."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self._name = without_passwords(f"The database {settings.database_url or settings.database}")
        self._engine: sa.Engine | None = None
        self._opening, self._writer = threading.Lock(), threading.Lock()
        self.reserve = Reserve(settings.home / ".reserve")
        self.patience = 0.0
        """Seconds to wait for a server that is down. A driver waits; a command does not."""

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        absent = not (self._engine or self._settings.database_url or self._exists())
        with self._explaining(), _empty().connect() if absent else self._connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Begin a transaction. Writers take turns, so what one reads holds until it commits."""
        with self._explaining(), self._connect() as connection, self._turn(), _writing(connection):
            yield connection
        if not self._settings.database_url:
            self.reserve.refill()

    def fetch(self, query: sa.Executable) -> Sequence[Any]:
        with self.read() as connection:
            return connection.execute(query).all()

    def execute(self, *statements: sa.Executable) -> None:
        """Run statements in one transaction."""
        with self.write() as connection:
            for statement in statements:
                connection.execute(statement)

    def uid(self) -> str | None:
        """Return the workspace's unique id, or None if the workspace does not exist yet."""
        with self.read() as connection:
            return connection.scalar(sa.select(tables.workspace.c.uid))

    def close(self) -> None:
        if self._engine is not None:
            self._engine.dispose()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Queue this process's writers, since SQLite has those that collide sleep and try again."""
        held = not self._settings.database_url and self._writer.acquire(timeout=1)
        try:
            yield
        finally:
            if held:
                self._writer.release()

    def _connect(self) -> sa.Connection:
        retrying = Retrying(
            retry=retry_if_exception_type(OperationalError),
            stop=stop_after_delay(self.patience if self._settings.database_url else 0),
            wait=wait_fixed(0.5),
            reraise=True,
        )
        return retrying(lambda: self._open().connect())

    def _exists(self) -> bool:
        try:
            return self._settings.database.exists()
        except OSError:
            return True  # Opening it will report the cause.

    def _open(self) -> sa.Engine:
        with self._opening:
            if self._engine is None:
                self._settings.make_home()
                engine = _create_engine(self._settings)
                if _revision(engine) != tables.REVISION:
                    with FileLock(self._settings.home / "migration.lock"):
                        self._migrate(engine)
                self._engine = engine
                # Closing moves SQLite's log into its file, and exit skips the garbage collector.
                weakref.finalize(self, engine.dispose)
            return self._engine

    def _migrate(self, engine: sa.Engine) -> None:
        from alembic import command
        from alembic.config import Config

        found = _revision(engine)
        if found is not None and not (found.isdigit() and int(found) <= int(tables.REVISION)):
            raise InputError(
                f"{self._name} has format {found}, from a newer cgsweep; this one reads up to "
                f"{tables.REVISION}. Upgrade cgsweep. Nothing was changed."
            )
        if engine.dialect.name == "sqlite":
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        config = Config()
        scripts = str(Path(__file__).parent / "migrations")
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        with engine.connect() as connection, _writing(connection):
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError:
            raise
        except DatabaseError as error:
            reason = without_passwords(" ".join(str(error.orig).split()))[:200]
            fix = "Check the disk's free space and the folder's permissions."
            if self._settings.database_url:
                fix = "Check that its server is up."
            elif type(error.orig) is sqlite3.DatabaseError:  # Only a damaged file has no subclass.
                fix = "Restore it from a backup."
            raise UnavailableError(f"{self._name} cannot be used: {reason}. {fix}") from error


def _create_engine(settings: Settings) -> sa.Engine:
    url = settings.database_url or sa.URL.create("sqlite", database=str(settings.database))
    if not str(url).startswith("sqlite"):
        try:
            return sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
        except (ArgumentError, ImportError, ValueError):
            raise InputError(
                "CGSWEEP_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/NAME, and needs "
                "the package psycopg."
            ) from None
    engine = sa.create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # `_writing` begins transactions itself.
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


@contextmanager
def _writing(connection: sa.Connection) -> Iterator[None]:
    with connection.begin():
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            # A writer that freezes must not hold up all the others for ever.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
        yield


def _revision(engine: sa.Engine) -> str | None:
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table("cgsweep_version"):
            return None
        return connection.scalar(sa.text("SELECT version_num FROM cgsweep_version"))


@cache
def _empty() -> sa.Engine:
    """Return an empty in-memory database, which is read in place of a missing one."""
    options = {"check_same_thread": False}
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool, connect_args=options)
    tables.metadata.create_all(engine)
    return engine

"""Keeps MLflow up to date, during a sweep and afterwards. Its failures never stop a trial."""

import importlib
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import CgsweepError, UnavailableError, describe, is_disk_full
from cgsweep.core.records import State, Sweep
from cgsweep.core.settings import without_passwords
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.store.writer import LeaseLostError, SweepWriter

if TYPE_CHECKING:
    from cgsweep.tracking.mirror import Mirror

_PAUSE_SECONDS = 10
_SYNC_NOTE = "sync_note"
"""The name of the attachment that identifies the note which a successful sync removes."""


@contextmanager
def open_mirror(store: Store, sweep_id: str) -> Iterator["Mirror"]:
    """Yield a sweep's mirror, and raise any failure of MLflow as an UnavailableError."""
    try:
        from cgsweep.tracking.mirror import Mirror

        yield Mirror(store, sweep_id, check_lease=lambda: None)
    except CgsweepError:
        raise
    except Exception as error:
        message = f"MLflow at {store.settings.tracking_uri} cannot be updated: {_reason(error)}"
        fix = "Free some space" if is_disk_full(error) else "Check that it is up"
        raise UnavailableError(f"{without_passwords(message)}. {fix}, and try again.") from error


def sync_stopped_sweep(store: Store, sweep_id: str, state: State) -> None:
    """Bring MLflow up to date with a sweep that has no driver, and remove the note to do so."""
    with open_mirror(store, sweep_id) as mirror:
        mirror.sync(state, lambda: _html_report(store, sweep_id))
    if stored := store.attachment(sweep_id, _SYNC_NOTE):
        Queue(store.database).remove_note(sweep_id, stored["text"].item())


class _DriverStore(Store):
    """Reads a sweep with the end that its driver is about to record.

    The database gets that end after MLflow, so that a finished sweep has its model registered.
    """

    def __init__(self, store: Store, sweep_id: str):
        vars(self).update(vars(store))
        self._id, self.end = sweep_id, dict[str, Any]()

    def _sweep(self, connection: Any, row: Any) -> Sweep:
        sweep = super()._sweep(connection, row)
        return sweep.but(**self.end) if sweep.id == self._id else sweep


class MlflowSync:
    """Mirrors a running sweep from a background thread."""

    def __init__(self, store: Store, writer: SweepWriter, log: logging.Logger):
        self._store, self._writer, self._log = _DriverStore(store, writer.sweep_id), writer, log
        self._mirror: Mirror | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sync_periodically, daemon=True)

    def close(self) -> None:
        self._stopped.set()

    def start(self) -> None:
        """Start the thread, unless mirroring is off."""
        if self._store.settings.mirrored:
            # MLflow is imported here, because two threads importing at once can see half a module.
            importlib.import_module("cgsweep.tracking.mirror")
            self._thread.start()

    def finish(self, state: State, error: str | None, notes: Sequence[str]) -> list[str]:
        """Stop the thread and sync once more. Return a note for the user if that fails."""
        self._stopped.set()
        if self._thread.ident is not None:
            self._thread.join()
        elif state != "finished" or not self._store.settings.mirrored:
            return []
        ended = None if state == "interrupted" else datetime.now(UTC)
        self._store.end = {"state": state, "error": error, "notes": notes, "finished_at": ended}
        try:
            self._sync(state)
        except LeaseLostError:
            raise
        except Exception as failure:
            self._log.warning("MLflow could not be updated: %s", _reason(failure))
            when = "you have freed some space" if is_disk_full(failure) else "it works again"
            note = (
                f"MLflow is behind ({_reason(failure)[:200]}). Nothing is lost: run "
                f"`cgsweep sync {self._writer.sweep_id}` when {when}."
            )
            with suppress(UnavailableError):  # On a full disk, the driver must still try to end.
                self._writer.attach(_SYNC_NOTE, {"text": note})
            return [note]
        return []

    def _sync(self, state: State) -> None:
        from cgsweep.tracking.mirror import Mirror

        store, sweep_id = self._store, self._writer.sweep_id
        mirror = self._mirror or Mirror(store, sweep_id, self._writer.stop_request)
        self._mirror = None  # A mirror that fails is not used again.
        mirror.sync(state, lambda: _html_report(store, sweep_id))
        self._mirror = mirror

    def _sync_periodically(self) -> None:
        failing = False
        while not self._stopped.is_set():
            try:
                self._sync("running")
                failing = False
            except LeaseLostError:
                return
            except Exception as error:
                if not failing:
                    self._log.warning("MLflow is behind, and trials go on: %s", _reason(error))
                failing = True
            self._stopped.wait(_PAUSE_SECONDS)


def _reason(error: Exception) -> str:
    return "the disk is full" if is_disk_full(error) else without_passwords(describe(error))


def _html_report(store: Store, sweep_id: str) -> str:
    from cgsweep.report.render import render
    from cgsweep.sweep.study import importances

    # Others can read a shared server, so it gets none of the user's images or texts.
    private = store.settings.remote_tracking_uri is None
    return render(store, [sweep_id], "html", importances, thumbnails=private)

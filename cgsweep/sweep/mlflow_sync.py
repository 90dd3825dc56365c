"""Keeps MLflow up to date, during a sweep and afterwards. Its failures never stop a trial."""

import importlib
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.records import State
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
        message = f"MLflow at {store.settings.tracking_uri} cannot be updated: {describe(error)}"
        raise UnavailableError(
            f"{without_passwords(message)}. Check that it is up, and try again."
        ) from error


def sync_stopped_sweep(store: Store, sweep_id: str, state: State) -> None:
    """Bring MLflow up to date with a sweep that has no driver, and remove the note to do so."""
    with open_mirror(store, sweep_id) as mirror:
        mirror.sync(state, lambda: _html_report(store, sweep_id))
    if stored := store.attachment(sweep_id, _SYNC_NOTE):
        Queue(store.database).remove_note(sweep_id, stored["text"].item())


class MlflowSync:
    """Mirrors a running sweep from a background thread."""

    def __init__(self, store: Store, writer: SweepWriter, log: logging.Logger):
        self._store, self._writer, self._log = store, writer, log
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

    def finish(self, state: State) -> list[str]:
        """Stop the thread and sync once more. Return a note for the user if that fails."""
        self._stopped.set()
        if self._thread.ident is not None:
            self._thread.join()
        elif state != "finished" or not self._store.settings.mirrored:
            return []
        try:
            self._sync(state)
        except LeaseLostError:
            raise
        except Exception as error:
            self._log.exception("MLflow could not be updated.")
            note = (
                f"MLflow is behind ({without_passwords(describe(error))[:200]}). Nothing is lost: "
                f"run `cgsweep sync {self._writer.sweep_id}` when it works again."
            )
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
                    self._log.warning("MLflow does not answer; trials go on. %s", describe(error))
                failing = True
            self._stopped.wait(_PAUSE_SECONDS)


def _html_report(store: Store, sweep_id: str) -> str:
    from cgsweep.report.render import render
    from cgsweep.sweep.study import importances

    return render(store, [sweep_id], "html", importances)

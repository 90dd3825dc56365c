"""Keeps MLflow up to date, during a sweep and afterwards. Its failures never stop a trial."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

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


def make_mirror(
    store: Store, sweep_id: str, check_lease: Callable[[], object] = lambda: None
) -> "Mirror":
    """Return a sweep's mirror in MLflow. This imports MLflow, which is slow."""
    from cgsweep.tracking.mirror import Mirror

    return Mirror(store, sweep_id, lambda: _html_report(store, sweep_id), check_lease)


@contextmanager
def open_mirror(store: Store, sweep_id: str) -> Iterator["Mirror"]:
    """Yield a sweep's mirror, and raise any failure of MLflow as an UnavailableError."""
    try:
        yield make_mirror(store, sweep_id)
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
        mirror.sync(state)
    if stored := store.attachment(sweep_id, _SYNC_NOTE):
        Queue(store.database).remove_note(sweep_id, stored["text"].item())


class MlflowSync:
    """Mirrors a running sweep from a background thread."""

    def __init__(self, store: Store, writer: SweepWriter, log: logging.Logger):
        self._store, self._writer, self._log = store, writer, log
        self._mirror: Mirror | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sync_periodically, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def start(self) -> None:
        """Start the thread, unless mirroring is off."""
        if self._store.settings.mirrored:
            # MLflow is imported here, because two threads importing at once can see half a module.
            self._mirror = self._new_mirror()
            self._thread.start()

    def finish(self, state: State) -> list[str]:
        """Stop the thread and sync once more. Return a note for the user if that fails."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        if not self._store.settings.mirrored or (state != "finished" and self._mirror is None):
            return []
        try:
            (self._mirror or self._new_mirror()).sync(state)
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

    def _new_mirror(self) -> "Mirror":
        return make_mirror(self._store, self._writer.sweep_id, self._writer.stop_request)

    def _sync_periodically(self) -> None:
        assert self._mirror is not None
        failing = False
        while not self._stopped.is_set():
            try:
                self._mirror.sync("running")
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

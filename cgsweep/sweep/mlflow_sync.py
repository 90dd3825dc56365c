"""Keeps MLflow up to date beside a running sweep. Its faults never stop a trial."""

import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from cgsweep.core.errors import describe
from cgsweep.core.records import State
from cgsweep.core.settings import without_passwords
from cgsweep.store.store import Store
from cgsweep.store.writer import LeaseLostError, SweepWriter

if TYPE_CHECKING:
    from cgsweep.tracking.mirror import Mirror

_PAUSE_SECONDS = 10


def mirror_of(store: Store, sweep_id: str, fence: Callable[[], object] = lambda: None) -> "Mirror":
    from cgsweep.tracking.mirror import Mirror

    def report() -> str:
        from cgsweep.report.render import render
        from cgsweep.sweep.study import importances

        return render(store, [sweep_id], "html", importances)

    return Mirror(store, sweep_id, report, fence)


class Publisher:
    def __init__(self, store: Store, writer: SweepWriter, log: logging.Logger):
        self._store, self._id, self._log = store, writer.sweep_id, log
        self._fence = writer.stop_request
        self._mirror: Mirror | None = None
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def start(self) -> None:
        if self._store.settings.mirrored:
            # Imported in this thread: two threads that import at once can see half a module.
            self._mirror = mirror_of(self._store, self._id, self._fence)
            self._thread.start()

    def finish(self, state: State) -> list[str]:
        """Returns a note for the user if MLflow is left behind."""
        self._over.set()
        if self._thread.is_alive():
            self._thread.join()
        if not self._store.settings.mirrored or (state != "finished" and self._mirror is None):
            return []
        try:
            (self._mirror or mirror_of(self._store, self._id, self._fence)).sync(state)
        except LeaseLostError:
            raise
        except Exception as error:
            self._log.exception("MLflow could not be updated.")
            return [
                f"MLflow is behind ({without_passwords(describe(error))[:200]}). Nothing is lost: "
                f"run `cgsweep sync {self._id}` when it works again."
            ]
        return []

    def _follow(self) -> None:
        assert self._mirror is not None
        failing = False
        while not self._over.is_set():
            try:
                self._mirror.sync("running")
                failing = False
            except LeaseLostError:
                return
            except Exception as error:
                if not failing:
                    self._log.warning("MLflow does not answer; trials go on. %s", describe(error))
                failing = True
            self._over.wait(_PAUSE_SECONDS)

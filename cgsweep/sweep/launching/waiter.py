"""The waiter: one small process that holds queued leases, and starts each one's driver in turn.

A driver needs its launcher's environment, which may hold secrets and is never stored. So launches
with the same environment share a waiter, which has it too. It ends with its last lease.
"""

import time
from typing import Any

from cgsweep.core.errors import CgsweepError, describe
from cgsweep.core.records import Activity
from cgsweep.core.settings import Settings, silence_libraries, without_passwords
from cgsweep.store.store import Store
from cgsweep.store.turns import LEASE_SECONDS, Turns
from cgsweep.store.writer import SweepWriter
from cgsweep.sweep.execution.lease import POLL_SECONDS
from cgsweep.sweep.launcher import start_driver
from cgsweep.system.processes import Process
from cgsweep.system.threads import repeating

RETRY_SECONDS = 10
OUTAGE_SECONDS = 600
"""How long a waiter outlasts a database that cannot be used."""


class Waiter:
    def __init__(self, store: Store):
        self._store, self._process = store, Process.of()
        self._turns = Turns(store.database, store.settings.cluster_drivers)
        self._retry_at = {True: 0.0, False: 0.0}

    def run(self) -> None:
        worked_at = time.monotonic()
        with repeating(self._renew, LEASE_SECONDS / 6):
            while True:
                try:
                    if not self.start_next():
                        return
                    worked_at = time.monotonic()
                except CgsweepError:
                    if time.monotonic() - worked_at > OUTAGE_SECONDS:
                        raise
                time.sleep(POLL_SECONDS)

    def start_next(self) -> bool:
        """Start the drivers whose turn it is. Return False once no lease is left."""
        leases = self._turns.next_leases(self._process)
        for lease, has_turn in leases:
            if has_turn and time.monotonic() >= self._retry_at[lease.embedded]:
                self._start(lease)
        return bool(leases) or self._turns.keep(self._process)

    def _renew(self) -> None:
        self._turns.keep(self._process)

    def _start(self, lease: Any) -> None:
        try:
            start_driver(self._store, lease.token, lease.id, on_cluster=not lease.embedded)
        except (CgsweepError, OSError) as error:
            # The queue stays as it is while the cluster is down or the machine is out of memory.
            self._retry_at[lease.embedded] = time.monotonic() + RETRY_SECONDS
            self._turns.take_back(lease, self._process)
            why = Activity(what=without_passwords(f"Waiting to start. {describe(error)}"))
            SweepWriter(self._store.database, lease.id, lease.token).set_activity(why)


if __name__ == "__main__":
    silence_libraries()
    Waiter(Store(Settings.from_environment())).run()

"""Starts a lease's driver: in a process of its own, as a Ray job, or inline in this process."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.sweep.execution.lease import Lease
from cgsweep.sweep.execution.watchdog import clean_up
from cgsweep.system.processes import Process

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader


# A placeholder that holds the lease until the Ray job takes it over or it expires.
_STARTING_JOB = Process("a Ray job that is starting", 0, 0)


def on_cluster(settings: Settings, specs: Iterable[SweepSpec]) -> bool:
    return settings.ray_address is not None and any(spec.executor == "ray" for spec in specs)


def run_driver(
    store: Store, token: str, ids: Sequence[str], detach: bool, loader: "Loader | None" = None
) -> None:
    """Start a driver. Wait for a local one unless `detach`; Ctrl-C stops it and is raised."""
    queue = Queue(store.database)
    handed_over = False
    try:
        for abandoned in queue.take_abandoned():
            clean_up(abandoned)
        specs = [sweep.spec for sweep in store.sweeps(ids)]
        if not detach and all(spec.executor == "inline" for spec in specs):
            _run_in_this_process(store, Lease(queue, token), loader)
            return
        if on_cluster(store.settings, specs):
            from cgsweep.sweep.execution.ray_jobs import submit_driver

            queue.renew(token, _STARTING_JOB)
            submit_driver(store.settings, token, ids[0])
            handed_over = True
            return
        process = _spawn(store, token, ids[0], detach)
        queue.renew(token, Process.of(process.pid))
        handed_over = True
        if detach:
            # Waiting keeps a long-lived launcher, such as the service, from collecting zombies.
            threading.Thread(target=process.wait, daemon=True).start()
            return
        try:
            process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
            raise
        finally:
            assert process.stdin is not None
            process.stdin.close()
    finally:
        if not handed_over:
            queue.release(token)


def _run_in_this_process(store: Store, lease: Lease, loader: "Loader | None") -> None:
    with lease.renewing():
        from cgsweep.sweep.driver import Driver

        Driver(store, lease, loader=loader).run()
    if lease.interrupted:
        raise KeyboardInterrupt


def _spawn(store: Store, token: str, first_id: str, detach: bool) -> "subprocess.Popen[bytes]":
    """Start the driver's process. Unless detached, it stops when its standard input closes."""
    log = store.settings.process_log(first_id)
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "cgsweep.sweep", token]
    with log.open("ab") as output:
        return subprocess.Popen(
            command if detach else [*command, "--attached"],
            stdin=subprocess.DEVNULL if detach else subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | store.settings.environment(),
            start_new_session=True,
        )

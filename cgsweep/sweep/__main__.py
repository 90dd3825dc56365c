"""The driver's process: python -m cgsweep.sweep TOKEN [--attached | --cluster]."""

import gc
import os
import signal
import sys
import threading

from cgsweep.core.errors import describe, describe_outage
from cgsweep.core.settings import Settings, silence_libraries, speed_up_imports
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.sweep.execution.lease import Lease
from cgsweep.system.imports import import_without
from cgsweep.system.processes import Process


def main(token: str, attached: bool, on_cluster: bool) -> None:
    silence_libraries()
    speed_up_imports()
    store = Store(Settings.from_environment())
    # For the report's plots, matplotlib would write its font list into the user's home folder.
    os.environ.setdefault("MPLCONFIGDIR", str(store.settings.home / "matplotlib"))
    queue = Queue(store.database)
    lease = Lease(queue, token)

    def interrupt(*_: object) -> None:
        lease.interrupted = True

    def stop_with_launcher() -> None:
        os.read(0, 1)
        interrupt()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    if attached:
        threading.Thread(target=stop_with_launcher, daemon=True).start()
    error = outage = None
    try:
        queue.renew(token, Process.of())
        with lease.renewing():
            # Imported late, so that a driver waits in the queue without torch's 400 MB.
            if lease.next_sweep():
                # The report's importances need no scikit-learn, which takes seconds to import.
                import_without("optuna.importance", "sklearn")
                from cgsweep.sweep.driver import Driver

                Driver(store, lease, on_cluster).run()
    except Exception as failure:
        outage = describe_outage(failure)
        error = outage or f"The driver failed. {describe(failure)}"
        raise
    finally:
        queue.release(token, error, outage=outage is not None)


if __name__ == "__main__":
    main(sys.argv[1], "--attached" in sys.argv, "--cluster" in sys.argv)
    gc.freeze()  # Python's exit would otherwise traverse all of the libraries' objects.

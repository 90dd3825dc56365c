"""Replaces drivers that have died, as long as their sweeps make progress."""

import logging
from contextlib import AbstractContextManager

from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.service.context import ServiceContext
from cgsweep.store.queue import Queue
from cgsweep.store.relaunches import abandon, plan_relaunches
from cgsweep.sweep import launcher
from cgsweep.system.threads import repeating

_PAUSE_SECONDS = 2
_log = logging.getLogger(__name__)


def relaunching(service: ServiceContext) -> AbstractContextManager[None]:
    """Replace dead drivers from a background thread, while the `with` block runs."""
    failing = False

    def check() -> None:
        nonlocal failing
        try:
            relaunch_dead_drivers(service)
            failing = False
        except Exception as error:  # The next check may work, so the thread must survive.
            if not failing:
                unexpected = not isinstance(error, UnavailableError)
                _log.error("Cannot relaunch drivers: %s", error, exc_info=unexpected)
            failing = True

    return repeating(check, _PAUSE_SECONDS)


def relaunch_dead_drivers(service: ServiceContext) -> None:
    """Start one new driver for the sweeps of each dead one."""
    store = service.store
    groups, abandoned = plan_relaunches(store.database, service.config.limits.max_relaunches)
    for sweep_id in abandoned:
        _log.error("The driver of %s has died too often, and is not started again.", sweep_id)
    for ids in groups:
        _log.warning("The driver of %s has died. Starting another.", ids[0])
        try:
            on_cluster = launcher.on_cluster(store.settings, [s.spec for s in store.sweeps(ids)])
            if token := Queue(store.database).resubmit(ids, None, embedded=not on_cluster):
                launcher.run_driver(store, token, ids, True)
            service.metrics.relaunches.inc()
        except (CgsweepError, OSError) as error:
            reason = f"The service cannot start another. {describe(error)}"
            _log.error("%s: %s", ids[0], reason)
            with store.database.write() as connection:
                abandon(connection, ids, reason)

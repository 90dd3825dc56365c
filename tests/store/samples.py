"""Queues sweeps without any data."""

from cgsweep.core.records import Plan
from cgsweep.core.space import Space
from cgsweep.core.spec import SweepSpec
from cgsweep.store.names import NewSweep
from cgsweep.store.queue import Queue
from cgsweep.sweep.execution.lease import Lease

PLAN = Plan(
    objective="val/accuracy",
    space=Space(dimensions={}),
    frozen=True,
    backbone={"weights": ""},
    digests={},
    rows={},
    classes=(),
    domains=(),
    versions={},
    **dict.fromkeys(("fingerprint", "data_root", "base", "home"), ""),
)


def leased(store, name="s", embedded=True):
    """Queue a sweep, and return its lease, which this process holds."""
    queue = Queue(store.database)
    new = NewSweep(name, SweepSpec(method="lp", dataset="digits", name=name), PLAN)
    return Lease(queue, queue.submit([new], None, embedded))

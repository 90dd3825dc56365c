"""A driver's first step: the checks that the launcher left to it, with their progress."""

from collections.abc import Sequence
from typing import Any

from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.execution.lease import Lease, SweepStopped
from cgsweep.sweep.launcher import plan_sweep
from cgsweep.sweep.launching.admission import LaunchRequest, with_progress
from cgsweep.sweep.launching.heavy_work import HeavyWork
from cgsweep.sweep.launching.members import expand, name_members, scenarios
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.run import SweepRun
from cgsweep.system.plugins import using_plugins


def check_launch(run: SweepRun, lease: Lease, rows: Sequence[Any], heavy_work: HeavyWork) -> Loader:
    """Plan the sweeps in `rows`, from `Store.requests`, before any of them runs.

    Return the loader, which still has the data. Raise InputError as the launcher would have.
    """

    def progress(what: str, done: int, total: int) -> None:
        run.raise_if_stopped()
        run.show(what, done, total)

    if stop := run.writer.stop_request():
        raise SweepStopped(stop)
    request = LaunchRequest.model_validate(rows[0].request)
    loader, draft, group = request.loader(run.store.settings), request.draft, None
    loader.progress, loader.heavy_work = progress, heavy_work
    run.log.info("Checking the data.")
    run.show("Reading the data")
    with using_plugins(request.plugins):
        specs = [SweepSpec.model_validate(x.spec) for x in rows if x.request == rows[0].request]
        if draft and rows[0].stands_in:
            specs, group = name_members(rows[0].id, draft.table, expand(draft, loader))
        elif draft:
            specs = [spec.but(**scenarios(draft, spec, loader)[""]) for spec in specs]
        checked = [plan_sweep(spec, loader) for spec in with_progress(specs, loader)]
    lease.queue.accept(lease.token, run.id, checked, group)
    return loader

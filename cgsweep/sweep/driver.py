"""Runs the sweeps of one lease, one after another, each to an end that the database records."""

import logging
import time
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import cast

from cgsweep.backbones.architecture import Backbone
from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.records import Activity, State
from cgsweep.data.dataset import Split
from cgsweep.methods._base import METHODS
from cgsweep.store.ledger import LeaseLostError, Ledger
from cgsweep.store.store import Store
from cgsweep.sweep.closing import Closing
from cgsweep.sweep.embedded_ray import embedded_ray
from cgsweep.sweep.inline import InlineExecutor
from cgsweep.sweep.jobs import Executor, Flow, is_disk_full
from cgsweep.sweep.lease import POLL_SECONDS, Halted, Lease
from cgsweep.sweep.loader import Loader, make_task
from cgsweep.sweep.logs import log_of
from cgsweep.sweep.publishing import Publisher
from cgsweep.sweep.resources import allot, this_machine
from cgsweep.sweep.run import DISK_FULL, Run
from cgsweep.sweep.search import Search
from cgsweep.sweep.selection import select
from cgsweep.training.labels import Examples


class Driver:
    def __init__(self, store: Store, lease: Lease, loader: Loader | None = None):
        self.store, self.lease = store, lease
        self.loader = loader or Loader(store.settings)
        self._ray = ExitStack()
        self._scratch: Path | None = None

    def drive(self) -> None:
        lease = self.lease
        with self._ray:
            while not lease.interrupted and (turn := lease.queue.next_turn(lease.token)):
                sweep_id, started = turn
                if started:
                    self._run_to_end(sweep_id)
                else:
                    time.sleep(POLL_SECONDS)

    def _run_to_end(self, sweep_id: str) -> None:
        store = self.store
        ledger = self.lease.ledger = Ledger(store.database, sweep_id, self.lease.token)
        notes = list(store.plan(sweep_id).notes)
        with log_of(store.settings, sweep_id) as log, suppress(LeaseLostError):
            state: State = "finished"
            reason = None
            with Publisher(store, sweep_id, log) as publisher:
                try:
                    self._run(ledger, log, notes, publisher)
                except LeaseLostError:
                    raise
                except KeyboardInterrupt:
                    state, self.lease.interrupted = "interrupted", True
                except Exception as error:
                    state, reason = _verdict(error, log)
                if state == "finished":
                    ledger.show(Activity(what="Registering the model"))
                notes += publisher.finish(state)
            ledger.close(state, reason, notes)
            log.info("The sweep is %s.%s", state, f" {reason}" if reason else "")

    def _run(
        self, ledger: Ledger, log: logging.Logger, notes: list[str], publisher: Publisher
    ) -> None:
        store, sweep_id = self.store, ledger.sweep_id
        sweep, plan = store.sweep(sweep_id), store.plan(sweep_id)
        spec = sweep.spec
        log.info(
            "Running %s on %s: %d of %d trials are done, and %s selects.",
            *(spec.method, spec.dataset, sweep.trials_done, sweep.trials_total, plan.objective),
        )
        ledger.show(Activity(what="Reading the data"))
        self.loader.progress = lambda *_: self.lease.check()
        dataset = self.loader.same_dataset(spec, plan)
        run = Run(
            id=sweep_id,
            spec=spec,
            plan=plan,
            total=sweep.trials_total,
            method=METHODS.load(spec.method),
            task=make_task(spec, dataset, Backbone.model_validate(plan.backbone), plan.objective),
            store=store,
            ledger=ledger,
            cache=Cache(store.settings.cache),
            log=log,
            check=self.lease.check,
            notes=notes,
            trials=store.trials(sweep_id),
        )
        flow = _phases(run, Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST))
        # A sweep that the cache answers whole starts no Ray.
        if first := next(flow, None):
            executor = self._executor(run)
            publisher.start()
            executor.run(cast(Flow[None], chain([first], flow)))

    def _executor(self, run: Run) -> Executor:
        nodes = this_machine()
        allotment = allot(run.spec, nodes, run.task.frozen)
        if run.spec.executor == "inline":
            return InlineExecutor(run.cache, allotment, run.check)
        if self._scratch is None:
            run.show("Starting Ray")
            self._scratch = self._ray.enter_context(embedded_ray(self.lease.token, nodes[0]))
        from cgsweep.sweep.ray_executor import RayExecutor

        slots, task = allotment.slots(nodes), run.task
        run.log.info(
            "Up to %d trials run at once, each on %g CPUs and %g GPUs.",
            *(slots, allotment.cpus, allotment.gpus),
        )
        bulky = (task.inputs, task.labels, task.test_rows)
        return RayExecutor(run.cache, allotment, run.check, lambda: slots, bulky, self._scratch)


def _phases(run: Run, test: Examples) -> Flow[None]:
    yield from Search(run).flow()
    selection, model = yield from select(run)
    yield from Closing(run, selection, model, test).flow()


def _verdict(error: Exception, log: logging.Logger) -> tuple[State, str | None]:
    if isinstance(error, Halted):
        return error.state, error.reason
    if is_disk_full(error):
        return "interrupted", DISK_FULL
    if isinstance(error, UnavailableError):
        return "interrupted", str(error)
    if not isinstance(error, CgsweepError):
        log.exception("The driver failed.")
    return "failed", describe(error)

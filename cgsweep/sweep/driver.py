"""Runs the sweeps of one lease, one after another, each to an end that the database records."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import cast

from cgsweep.backbones.architecture import Backbone
from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError, InputError, UnavailableError, describe
from cgsweep.core.records import Activity, Plan, State
from cgsweep.core.settings import Settings, absolute, without_passwords
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset, Split
from cgsweep.methods._base import METHODS
from cgsweep.store.ledger import LeaseLostError, Ledger
from cgsweep.store.store import Store
from cgsweep.sweep.closing import Closing
from cgsweep.sweep.embedded_ray import embedded_ray
from cgsweep.sweep.inline import InlineExecutor
from cgsweep.sweep.jobs import Executor, Flow, is_disk_full
from cgsweep.sweep.lease import POLL_SECONDS, Halted, Lease
from cgsweep.sweep.loader import Loader, make_task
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
        with _log_of(store.settings, sweep_id) as log, suppress(LeaseLostError):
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
        dataset = same_dataset(self.loader, spec, plan)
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


def same_dataset(loader: Loader, spec: SweepSpec, plan: Plan) -> Dataset:
    """The data that the sweep began on: where it was, or moved along with the workspace."""
    home = loader.settings.home
    places = [(Path(plan.data_root), Path(plan.base))]
    if str(home) != plan.home:
        root, base = (absolute(os.path.relpath(path, plan.home), home) for path in places[0])
        places += [(root, base), (loader.settings.data_root, Path.cwd())]
    reasons = []
    for data_root, base in places:
        try:
            dataset = loader.dataset(spec, data_root, base)
        except InputError as error:
            reasons.append(str(error))
            continue
        if dataset.fingerprint == plan.fingerprint:
            return dataset
        reasons.append(
            f"{spec.dataset} has changed since the sweep began, so new trials could not be "
            "compared with the earlier ones. Restore the data and resume, or launch a new sweep."
        )
    raise InputError(reasons[0])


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


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


class _Handler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported as the sweep's error, and not once for every lost line."""


@contextmanager
def _log_of(settings: Settings, sweep_id: str) -> Iterator[logging.Logger]:
    path = settings.log(sweep_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _Handler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.Logger(sweep_id, logging.INFO)
    log.addHandler(handler)
    try:
        yield log
    finally:
        with suppress(OSError):
            handler.close()

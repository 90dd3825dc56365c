"""The trainable that runs in Tune's actors, and the form in which work reaches it."""

import base64
import faulthandler
import functools
import io
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import ray
from ray import tune

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.dispatch import Assignment, Report
from cgsweep.sweep.execution.gpu_faults import Place
from cgsweep.sweep.execution.resources import Node, cluster_nodes
from cgsweep.sweep.execution.worker import JobResult, JobUpdate, Work, build_stages
from cgsweep.system.plugin_files import Plugins, import_plugins
from cgsweep.system.processes import usable_cores
from cgsweep.training.devices import UnusableGpuError, count_gpus, require_cuda

_HOLDING_SECONDS = 1.0
_met_cuda_error = threading.Event()


@dataclass(frozen=True)
class PluginImport:
    """Imports plug-ins where it is unpickled, so that the objects after it find their classes."""

    plugins: Plugins

    def __reduce__(self) -> Any:
        return import_plugins, (self.plugins,)


@dataclass(frozen=True)
class SharedObjects:
    """Large objects that a worker unpickles once. Tune would do so anew for each job."""

    reference: "ray.ObjectRef[Sequence[object]]"

    @classmethod
    def put(cls, objects: Sequence[object]) -> Self:
        return cls(ray.put(objects))

    def get(self) -> Sequence[object]:
        return _get_once(self.reference)


_get_once = functools.lru_cache(1)(ray.get)


def trial_config(work: Work, assignment: Assignment, shared: Sequence[object]) -> dict[str, Any]:
    """Serialise work, without the large `shared` objects, which Ray's object store sends once."""
    places = {id(each): place for place, each in enumerate(shared)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return places.get(id(value))

    packed = io.BytesIO()
    Pickler(packed).dump(work)
    text = base64.b64encode(packed.getvalue()).decode()
    return {"work": text, "assignment": assignment.model_dump_json()}


def trial_request(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    resources = Assignment.model_validate_json(config["assignment"]).resources
    return tune.PlacementGroupFactory([{"CPU": resources.cpus, "GPU": resources.gpus}])


class _Unpickler(pickle.Unpickler):
    def __init__(self, text: str, shared: Sequence[object]):
        super().__init__(io.BytesIO(base64.b64decode(text)))
        self._shared = shared

    def persistent_load(self, place: int) -> object:
        return self._shared[place]


def run_trial(config: dict[str, Any], cache: Cache, shared: SharedObjects) -> None:
    def reset_timeout() -> None:
        # This timer needs no interpreter lock, so it also ends a hang inside a library.
        if work.timeout is not None:
            seconds = min(work.timeout, 1e8) + 1
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)

    if _met_cuda_error.is_set():
        raise RuntimeError("This process has met a CUDA error, so Tune must start another.")
    assignment, node = Assignment.model_validate_json(config["assignment"]), _this_node()
    # Ray does not hide the GPUs from a trial that asked for none.
    gpu = next(map(str, ray.get_gpu_ids()), None)
    here = Report(place=Place(node_id=node.id, address=ray.util.get_node_ip_address(), gpu=gpu))
    if here.place in assignment.bad_gpus:
        _hold_gpu(here)
    if gpu is None and assignment.prefers_gpu and (error := _unusable_gpu()):
        _report(here.but(result=JobResult(seconds=0, error=error, resumable=True)))
        return
    _report(here)
    work: Work = _Unpickler(config["work"], shared.get()).load()
    threads = min(assignment.resources.threads_on(node, assignment.slots), usable_cores())
    cache = cache.on_this_node()
    with sending_in_background(lambda updates: _report(here.but(updates=updates))) as send:
        try:
            result = build_stages(work, cache, gpu is not None, threads, send, reset_timeout)
        finally:
            faulthandler.cancel_dump_traceback_later()
    result = result.but(damaged=cache.damaged)
    if result.fault:
        _met_cuda_error.set()
        _hold_gpu(here.but(result=result))
    _report(here.but(result=result))


@contextmanager
def sending_in_background(
    report: Callable[[tuple[JobUpdate, ...]], None],
) -> Iterator[Callable[[JobUpdate], None]]:
    """Yield a function that sends an update without waiting for it to arrive.

    `tune.report` waits for the driver, and the driver may wait for the database. It raises
    SystemExit to stop a trial, which is passed on to the job's thread.
    """
    updates, stopped = queue.SimpleQueue[JobUpdate | None](), threading.Event()

    def pass_on() -> None:
        with suppress(SystemExit):
            while True:
                batch = [updates.get()]
                batch += [updates.get() for _ in range(updates.qsize())]
                if any(batch):
                    report(tuple(filter(None, batch)))
                if batch[-1] is None:
                    return
        stopped.set()

    def send(update: JobUpdate) -> None:
        if stopped.is_set():
            raise SystemExit(0)
        updates.put(update)

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield send
    finally:
        updates.put(None)
        thread.join()
    if stopped.is_set():
        raise SystemExit(0)


@functools.cache
def _unusable_gpu() -> str | None:
    """Say why this node's GPU cannot be used. With a broken driver, Ray sees no GPU at all."""
    try:
        if count_gpus():
            require_cuda()
    except UnusableGpuError as error:
        return str(error)
    return None


def _hold_gpu(report: Report) -> NoReturn:
    """Keep this actor's GPU until the driver stops the trial: Ray cannot leave out one GPU."""
    _report(report.but(holding=True))
    while True:
        time.sleep(_HOLDING_SECONDS)
        _report(Report(place=report.place, holding=True))


def _report(report: Report) -> None:
    tune.report({"report": report.model_dump_json()})


@functools.cache
def _this_node() -> Node:
    own = ray.get_runtime_context().get_node_id()
    return next(node for node in cluster_nodes() if node.id == own)

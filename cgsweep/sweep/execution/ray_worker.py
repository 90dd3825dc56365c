"""The trainable that runs in Tune's actors, and the form in which work reaches it."""

import base64
import faulthandler
import io
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.worker import JobUpdate, Work, build_stages
from cgsweep.system.plugin_files import Plugins, import_plugins
from cgsweep.system.processes import usable_cores


@dataclass(frozen=True)
class PluginImport:
    """Imports plug-ins where it is unpickled, so that the objects after it find their classes."""

    plugins: Plugins

    def __reduce__(self) -> Any:
        return import_plugins, (self.plugins,)


def trial_config(work: Work, threads: int, shared: Sequence[object]) -> dict[str, Any]:
    """Serialise work, without the large `shared` objects, which Ray's object store sends once."""
    places = {id(each): place for place, each in enumerate(shared)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return places.get(id(value))

    packed = io.BytesIO()
    Pickler(packed).dump(work)
    return {"work": base64.b64encode(packed.getvalue()).decode(), "threads": threads}


def run_trial(config: dict[str, Any], cache: Cache, shared: Sequence[object]) -> None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return shared[place]

    def reset_timeout() -> None:
        # This timer needs no interpreter lock, so it also ends a hang inside a library.
        if work.timeout is not None:
            seconds = min(work.timeout, 1e8) + 1
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)

    def send(update: JobUpdate) -> None:
        tune.report({"update": update.model_dump_json()})

    work: Work = Unpickler(io.BytesIO(base64.b64decode(config["work"]))).load()
    # Ray does not hide the GPUs from a trial that asked for none.
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    send(JobUpdate(seconds=0))
    try:
        cache = cache.on_this_node()
        # A job that runs alone is offered the cores of all slots, which may be on other nodes.
        threads = min(config["threads"], usable_cores())
        result = build_stages(work, cache, device, threads, send, reset_timeout)
        result = result.but(damaged=cache.damaged)
    finally:
        faulthandler.cancel_dump_traceback_later()
    tune.report({"result": result.but(node=ray.util.get_node_ip_address()).model_dump_json()})

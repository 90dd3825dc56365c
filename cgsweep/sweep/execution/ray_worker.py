"""What runs in Tune's actors. They never open the database."""

import base64
import faulthandler
import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import ray
import torch
from ray import tune

from cgsweep.cache.cache import Cache
from cgsweep.stages.stage import Stage
from cgsweep.sweep.execution.jobs import Update, build


def pack(stages: tuple[Stage, ...], bulky: Sequence[object]) -> str:
    """The `bulky` objects reach the workers once, through Ray's object store, and are left out."""
    places = {id(each): place for place, each in enumerate(bulky)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            return places.get(id(value))

    packed = io.BytesIO()
    Pickler(packed).dump(stages)
    return base64.b64encode(packed.getvalue()).decode()


def run_trial(config: dict[str, Any], cache: Cache, bulky: Sequence[object]) -> None:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return bulky[place]

    def alive() -> None:
        # Its timer needs no interpreter lock, so it also ends a hang inside a library.
        if config["timeout"] is not None:
            seconds = min(config["timeout"], 1e8) + 1
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)

    def send(update: Update) -> None:
        tune.report({"update": update.model_dump_json()})

    stages = Unpickler(io.BytesIO(base64.b64decode(config["stages"]))).load()
    # Ray does not hide the GPUs from a trial that asked for none.
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    send(Update(seconds=0))
    try:
        outcome = build(stages, cache.on_this_node(), device, config["threads"], send, alive)
    finally:
        faulthandler.cancel_dump_traceback_later()
    tune.report({"outcome": outcome.but(node=ray.util.get_node_ip_address()).model_dump_json()})

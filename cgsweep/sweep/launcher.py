"""Checks and names a sweep, and starts its driver: as a subprocess, as a Ray job, or inline."""

import os
import re
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.store.queue import NewSweep, Queue
from cgsweep.store.store import Store
from cgsweep.sweep.execution.lease import Lease
from cgsweep.sweep.execution.watchdog import clean_up
from cgsweep.system.plugin_files import active_plugins
from cgsweep.system.processes import Process

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader
    from cgsweep.sweep.preflight import CheckedSpec


# A placeholder that holds the lease until the Ray job takes it over or it expires.
_STARTING_JOB = Process("a Ray job that is starting", 0, 0)


def prepare_sweep(spec: SweepSpec, loader: "Loader", queue: Queue) -> NewSweep:
    """Check the spec, and keep the weights and the plug-ins that its workers will need."""
    name = spec.name or generate_id(spec.method, Path(spec.dataset).stem)
    spec = spec.but(name=name)
    queue.check_name(name, spec)
    # Imported only now, so that a name which is taken is refused without waiting for torch.
    from cgsweep.sweep.preflight import preflight

    checked = preflight(spec, loader)
    loader.settings.make_home()
    _copy_weights(checked, loader.settings)
    loader.index_backbones()
    return NewSweep(name, spec, checked.plan.but(plugins=active_plugins()))


def _copy_weights(checked: "CheckedSpec", settings: Settings) -> None:
    """Cache all that the sweep needs from the backbones' files, which may be gone later."""
    from cgsweep.backbones.architecture import Backbone
    from cgsweep.cache.shared import open_cache
    from cgsweep.stages.features import Pretrained
    from cgsweep.stages.stage import BuildContext

    context, plan, task = BuildContext(open_cache(settings)), checked.plan, checked.task
    for backbone in (plan.backbone, *plan.other_backbones):
        context.get(Pretrained(backbone=Backbone.model_validate(backbone)))
    # The copy has no text tower, so the prompts are embedded while the file is at hand.
    if task.backbone.weights_file and task.backbone.has_text_tower:
        context.get(task.zero_shot("--weights"))
        if task.domain_prompts:
            context.get(task.zero_shot("--weights", of_domains=True))


def generate_id(*words: str) -> str:
    """Return a readable id that starts with the words and ends with four random hex digits."""
    return f"{slug(*words)[:50].lower() or 'sweep'}-{secrets.token_hex(2)}"


def slug(*words: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", " ".join(words)).strip("-")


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
            lease = Lease(queue, token)
            with lease.renewing():
                from cgsweep.sweep.driver import Driver

                Driver(store, lease, loader=loader).run()
            if lease.interrupted:
                raise KeyboardInterrupt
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

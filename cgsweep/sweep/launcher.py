"""Checks and names a sweep, and starts its driver: as a subprocess, as a Ray job, or inline.

A detached sweep that must wait gets no driver yet. Its lease goes to a `launching.waiter`.
"""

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
from cgsweep.store.names import NewSweep
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.store.turns import Turns
from cgsweep.sweep.execution.lease import Lease
from cgsweep.sweep.execution.watchdog import clean_up
from cgsweep.system.digests import digest_json
from cgsweep.system.plugin_files import active_plugins
from cgsweep.system.processes import Process

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader
    from cgsweep.sweep.preflight import CheckedSpec


# A placeholder that holds the lease until the Ray job takes it over or it expires.
_STARTING_JOB = Process("a Ray job that is starting", 0, 0)
_SERVICE_TOKENS = ("CGSWEEP_TOKEN", "CGSWEEP_READ_TOKEN")
_SHELL_STATE = ("_", "OLDPWD", "SHLVL")
"""Variables that a shell changes between commands, and that mean nothing to a driver."""


def named(spec: SweepSpec) -> SweepSpec:
    return spec.but(name=spec.name or generate_id(spec.method, Path(spec.dataset).stem))


def prepare_sweep(spec: SweepSpec, loader: "Loader", queue: Queue) -> NewSweep:
    """Name a sweep, check that it may have the name, and plan it."""
    spec = named(spec)
    queue.check_name(str(spec.name), spec)
    return plan_sweep(spec, loader)


def plan_sweep(spec: SweepSpec, loader: "Loader") -> NewSweep:
    """Check a named spec, and keep the weights and the plug-ins that its workers will need."""
    # Imported only now, so that a name which is taken is refused without waiting for torch.
    from cgsweep.sweep.preflight import preflight

    checked = preflight(spec, loader)
    loader.settings.make_home()
    _copy_weights(checked, loader)
    loader.index_backbones()
    return NewSweep(str(spec.name), spec, checked.plan.but(plugins=active_plugins()))


def _copy_weights(checked: "CheckedSpec", loader: "Loader") -> None:
    """Cache all that the sweep needs from the backbones' files, which may be gone later."""
    from cgsweep.backbones.architecture import Backbone
    from cgsweep.cache.shared import open_cache
    from cgsweep.stages.features import Pretrained
    from cgsweep.stages.stage import BuildContext, Stage

    plan, task = checked.plan, checked.task
    backbones = map(Backbone.model_validate, (plan.backbone, *plan.other_backbones))
    stages: list[Stage] = [Pretrained(backbone=backbone) for backbone in backbones]
    # The copy has no text tower, so the prompts are embedded while the file is at hand.
    if task.backbone.weights_file and task.backbone.has_text_tower:
        stages.append(task.zero_shot("--weights"))
        if task.domain_prompts:
            stages.append(task.zero_shot("--weights", of_domains=True))
    context = BuildContext(open_cache(loader.settings))
    for stage in stages:
        if task.backbone.parameters and not context.cache.find(stage.key):
            loader.heavy_work.before_loading_weights()
        context.get(stage)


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
    """Start a driver, now or in its turn. Wait for a local one unless `detach`.

    Ctrl-C stops the driver, and is raised.
    """
    queue, specs = Queue(store.database), [sweep.spec for sweep in store.sweeps(ids)]
    remote = on_cluster(store.settings, specs)
    if not (detach or remote):
        inline = all(spec.executor == "inline" for spec in specs)
        _clean_up_abandoned(queue)
        _run_inline(store, token, loader) if inline else _run_attached(store, token, ids[0])
        return
    try:
        if not _park(store, token):
            start_driver(store, token, ids[0], remote)
    except BaseException:
        queue.release(token, started=False)
        raise


def start_driver(store: Store, token: str, first_id: str, on_cluster: bool) -> None:
    """Hand a lease to a new driver, which outlives this process."""
    queue = Queue(store.database)
    _clean_up_abandoned(queue)
    if on_cluster:
        from cgsweep.sweep.execution.ray_jobs import submit_driver

        queue.renew(token, _STARTING_JOB)
        submit_driver(store.settings, token, first_id)
    else:
        log = store.settings.process_log(first_id)
        queue.renew(token, _spawn_detached(store.settings, log, "cgsweep.sweep", token))


def _park(store: Store, token: str) -> bool:
    """Leave a lease with a waiter unless it is its turn, and return whether it was left."""
    settings = store.settings
    variables = {k: v for k, v in _environment(settings).items() if k not in _SHELL_STATE}
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    # All that a driver inherits. In ASCII, since a variable need not be valid UTF-8.
    inherited = ascii([sorted(variables.items()), Path.cwd(), sys.executable, os.getuid(), cores])
    log, module = settings.home / "waiter.log", "cgsweep.sweep.launching.waiter"
    turns = Turns(store.database, settings.cluster_drivers)
    return turns.park(token, digest_json(inherited), lambda: _spawn_detached(settings, log, module))


def _clean_up_abandoned(queue: Queue) -> None:
    for token in queue.take_abandoned():
        clean_up(token)


def _run_inline(store: Store, token: str, loader: "Loader | None") -> None:
    lease = Lease(Queue(store.database), token)
    try:
        with lease.renewing():
            from cgsweep.sweep.driver import Driver

            Driver(store, lease, loader=loader).run()
    finally:
        lease.queue.release(token)
    if lease.interrupted:
        raise KeyboardInterrupt


def _run_attached(store: Store, token: str, first_id: str) -> None:
    """Run a driver in a process that stops when its standard input closes."""
    queue, log = Queue(store.database), store.settings.process_log(first_id)
    try:
        command = ["cgsweep.sweep", token, "--attached"]
        process = _spawn(store.settings, log, command, subprocess.PIPE)
        queue.renew(token, Process.of(process.pid))
    except BaseException:
        queue.release(token, started=False)
        raise
    try:
        process.wait()
    except KeyboardInterrupt:
        process.terminate()
        process.wait()
        raise
    finally:
        assert process.stdin is not None
        process.stdin.close()


def _spawn_detached(settings: Settings, log: Path, *command: str) -> Process:
    process = _spawn(settings, log, command, subprocess.DEVNULL)
    started = Process.of(process.pid)
    # Waiting keeps a long-lived launcher, such as the service, from collecting zombies.
    threading.Thread(target=process.wait, daemon=True).start()
    return started


def _spawn(
    settings: Settings, log: Path, command: Sequence[str], stdin: int
) -> "subprocess.Popen[bytes]":
    """Run a module with its arguments, in a session of its own."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", *command],
            stdin=stdin,
            stdout=output,
            stderr=output,
            env=_environment(settings),
            start_new_session=True,
        )


def _environment(settings: Settings) -> dict[str, str]:
    """Return a driver's variables. It runs plug-ins and never calls the service."""
    inherited = {name: value for name, value in os.environ.items() if name not in _SERVICE_TOKENS}
    return inherited | settings.environment()

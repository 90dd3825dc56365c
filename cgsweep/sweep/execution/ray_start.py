"""Connects the driver to Ray: the cluster's, or an embedded one that stays on loopback."""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cgsweep.sweep.execution import watchdog
from cgsweep.sweep.execution.ray_internals import disable_api_server, disable_autoscaler
from cgsweep.sweep.execution.resources import this_machine

TUNE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would copy the working folder and rebuild the environment in it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The executor limits how many trials are out, so each may ask for its actor at once.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_WARN_THRESHOLD_S": "1000000000",
}


@contextmanager
def cluster_ray() -> Iterator[Path]:
    """Connect to the cluster that runs this process as a job, and yield a scratch folder."""
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    with (
        tempfile.TemporaryDirectory(prefix="cgsweep-") as scratch,
        ray.init(address="auto", logging_level=logging.WARNING),
    ):
        signal.signal(signal.SIGTERM, handler)
        yield Path(scratch)


@contextmanager
def embedded_ray(token: str) -> Iterator[Path]:
    """Start a Ray and yield a scratch folder. Ray must not be imported yet: it reads variables."""
    assert "ray" not in sys.modules
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        TUNE_ENVIRONMENT,
        # In spite of its name, this is what keeps every listener on 127.0.0.1.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # Without a token, Ray would write one into the home folder.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        # Ray would start an idle worker for each CPU, which Tune's actors never use.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        # Without a dashboard, nothing reads Ray's metrics or its record of tasks.
        RAY_enable_metrics_collection="0",
        RAY_task_events_report_interval_ms="0",
    )
    # A worker's threads would spin while they wait, on cores that Ray's other processes need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import ray

    disable_api_server()
    disable_autoscaler()
    (machine,) = this_machine()
    scratch = watchdog.scratch_folder(token)
    scratch.mkdir(mode=0o700)
    command = [sys.executable, "-P", watchdog.__file__, token, str(os.getpid())]
    handler = signal.getsignal(signal.SIGTERM)
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        try:
            ray.init(
                address="local",
                num_cpus=int(machine.cpus),
                num_gpus=int(machine.gpus),
                # Looking for TPUs also asks a metadata address.
                resources={"TPU": 0},
                include_dashboard=False,
                logging_level=logging.WARNING,
                runtime_env={"worker_process_setup_hook": "cgsweep.core.settings.speed_up_imports"},
                _temp_dir=str(scratch),
            )
            signal.signal(signal.SIGTERM, handler)
            yield scratch
        finally:
            ray.shutdown()

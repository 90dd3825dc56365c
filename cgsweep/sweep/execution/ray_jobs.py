"""Submits Ray jobs to the cluster at RAY_ADDRESS."""

import json
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cgsweep.core.errors import CgsweepError, InputError, UnavailableError, describe
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.sweep.execution.ray_start import TUNE_ENVIRONMENT

RESULT_PREFIX = "cgsweep-result: "
_JOB_SECONDS = 120


def submit_driver(settings: Settings, token: str, sweep_id: str) -> None:
    with _jobs(settings) as jobs:
        _submit(jobs, settings, ["cgsweep.sweep", token, "--cluster"], f"{sweep_id}-{token[:8]}")


def run_job(settings: Settings, module: str, argument: Any, seconds: float = _JOB_SECONDS) -> Any:
    """Run a module as a job, and return the JSON that it prints after RESULT_PREFIX."""
    with _jobs(settings) as jobs:
        # The job stays listed. If it is deleted at once, Ray lists it again, as failed.
        command = [module, json.dumps(argument)]
        name = _submit(jobs, settings, command, f"check-{uuid.uuid4().hex[:12]}")
        deadline = time.monotonic() + seconds
        while not jobs.get_job_status(name).is_terminal():
            if time.monotonic() > deadline:
                jobs.stop_job(name)
                raise UnavailableError(
                    f"The cluster ran no job within {seconds:g} s. Check its head node."
                )
            time.sleep(0.2)
        lines = jobs.get_job_logs(name).splitlines()
    for line in lines:
        if line.startswith(RESULT_PREFIX):
            return json.loads(line.removeprefix(RESULT_PREFIX))
    raise InputError(
        f"The cluster's head node cannot run cgsweep ({' '.join(lines[-1:])[:300]}). Install "
        "this version of it there, for the `python` on the PATH that Ray was started with."
    )


def job_environment(settings: Settings) -> dict[str, str]:
    """Return a job's variables. Ray logs them, so a URL with a password is left out."""
    values = settings.environment()
    del values["RAY_ADDRESS"]
    if not settings.needs_shared_home:
        del values["CGSWEEP_HOME"]
    safe = {name: value for name, value in values.items() if without_passwords(value) == value}
    return TUNE_ENVIRONMENT | safe


def _submit(jobs: Any, settings: Settings, command: list[str], name: str) -> str:
    entrypoint, name = shlex.join(["python", "-P", "-m", *command]), f"cgsweep-{name}"
    environment = {"env_vars": job_environment(settings)}
    return str(jobs.submit_job(entrypoint=entrypoint, submission_id=name, runtime_env=environment))


def import_job_client() -> Any:
    """Return the class of Ray's job client. Ray reads these variables when it is imported."""
    os.environ.update(TUNE_ENVIRONMENT)
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    from ray.job_submission import JobSubmissionClient

    return JobSubmissionClient


@contextmanager
def _jobs(settings: Settings) -> Iterator[Any]:
    try:
        yield import_job_client()(settings.ray_address)
    except CgsweepError:
        raise
    except Exception as error:
        raise UnavailableError(
            f"The Ray cluster at {settings.ray_address} takes no job ({describe(error)[:200]}). "
            "RAY_ADDRESS should read http://HEAD:8265, and RAY_AUTH_TOKEN hold the cluster's token."
        ) from error

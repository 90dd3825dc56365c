"""Jobs, and how a worker builds one wherever it runs. A worker never opens the database."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import torch
from pydantic import Field

from cgsweep.cache.cache import Cache
from cgsweep.cache.repair import repairing
from cgsweep.core.errors import CgsweepError, describe_outage
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point, Trial, Usage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.sweep.execution.gpu_faults import Fault, fault_of
from cgsweep.system.plugin_files import describe_with_line
from cgsweep.training.checkpoints import Paused
from cgsweep.training.compute.meter import total_usage
from cgsweep.training.devices import training_device

_UPDATE_SECONDS = 1.0


class JobUpdate(Frozen):
    """Sent by a running job, about once a second and with each point of its curve."""

    seconds: float
    activity: Activity | None = None
    fraction: float | None = None
    """The share of the trial's own training that is done."""
    point: Point | None = None


class JobResult(Frozen):
    """How a job ended. What it built is in the cache."""

    seconds: float
    paused: bool = False
    error: str | None = None
    traceback: str | None = None
    resumable: bool = False
    """Whether the error is not the job's fault, so that a resume should run the job again."""
    fault: Fault | None = None
    """What caused the error, if it is a CUDA error."""
    node: str | None = None
    damaged: dict[str, str] = Field(default_factory=dict)
    """The damaged cache entries that the worker has met, as in `Cache.damaged`."""
    usage: Usage | None = None

    def share(self, trials: int) -> "JobResult":
        """Return the time and usage of one of the trials that the job trained together."""
        usage = self.usage and self.usage.but(seconds=self.usage.seconds / trials)
        return JobResult(seconds=self.seconds / trials, usage=usage)

    def added_to(self, trial: Trial) -> Trial:
        """Return the trial with this job's time and usage added to its own."""
        usage = total_usage(trial.usage, self.usage)
        return trial.but(seconds=trial.seconds + self.seconds, usage=usage)


@dataclass(frozen=True)
class Load:
    """How much of the cluster a sweep uses."""

    gpus: int = 0
    gpus_busy: int = 0
    lacking: str | None = None
    """What the sweep waits for, if none of its jobs can start."""


@dataclass(frozen=True)
class Work:
    """The part of a job that goes to a worker."""

    stages: tuple[Stage, ...]
    timeout: float | None = None
    """The longest time that the job may go without progress."""
    curve_key: str | None = None
    """The key of the stage whose curve and progress are the trial's."""
    until: int | None = None
    """The rung at which that stage pauses."""
    compile: bool = False


@dataclass(frozen=True)
class Job:
    """Stages to build. The callbacks run in the driver's thread."""

    work: Work
    on_result: Callable[[JobResult], None]
    on_update: Callable[[JobUpdate], None] = lambda update: None
    alone: bool = False
    """Whether the sweep runs nothing else meanwhile, so that the job may use all of its cores."""


class Executor(Protocol):
    def submit(self, job: Job) -> None:
        """Start a job, or queue it until a worker is free."""

    def has_free_slot(self) -> bool:
        """Return whether another job would start at once."""

    def spare_slots(self) -> int:
        """Return how many more jobs the nodes that are up would run beside the present ones."""

    def wait(self, until: Callable[[], bool]) -> None:
        """Run the jobs' callbacks until the condition holds. Raise if the sweep must stop."""


def build_stages(
    work: Work,
    cache: Cache,
    gpu: bool,
    threads: int,
    send: Callable[[JobUpdate], None],
    reset_timeout: Callable[[], None],
) -> JobResult:
    """Build the stages into the cache. `send` stops the job by raising a BaseException."""
    started = sent_at = time.monotonic()

    def progress(what: str, done: int, total: int) -> None:
        nonlocal sent_at
        if (now := time.monotonic()) - sent_at >= _UPDATE_SECONDS:
            sent_at = now
            reset_timeout()
            fraction = done / total if total and context.building[-1] == work.curve_key else None
            activity = Activity(what=what, done=done, total=total)
            send(JobUpdate(seconds=now - started, activity=activity, fraction=fraction))

    def report(point: Point) -> None:
        reset_timeout()
        if context.building[-1] == work.curve_key:
            seconds = time.monotonic() - started
            send(JobUpdate(seconds=seconds, fraction=point.fraction, point=point))

    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    context = BuildContext(
        cache, threads=threads, progress=progress, report=report, compile=work.compile
    )
    if work.curve_key and work.until is not None:
        context.pauses[work.curve_key] = work.until
    try:
        reset_timeout()
        context.device = training_device(gpu)
        repairing(lambda: [context.get(stage) for stage in work.stages])
    except Paused:
        return JobResult(seconds=time.monotonic() - started, paused=True, usage=context.meter.usage)
    except Exception as error:
        fault = fault_of(error) if gpu else None
        outage = None if fault else describe_outage(error)
        return JobResult(
            seconds=time.monotonic() - started,
            error=outage or _describe_failure(error),
            traceback=None if isinstance(error, CgsweepError) else traceback.format_exc(),
            resumable=outage is not None,
            fault=fault,
            usage=context.meter.usage,
        )
    finally:
        torch.set_num_threads(threads_before)
        if context.device.type == "cuda":
            with suppress(RuntimeError):  # After a CUDA error, most calls raise it again.
                torch.cuda.empty_cache()
    return JobResult(seconds=time.monotonic() - started, usage=context.meter.usage)


def describe_timeout(timeout: float) -> str:
    return (
        f"It made no progress for {timeout:g} s and was ended. If it was only slow, raise "
        "--trial-timeout."
    )


def _describe_failure(error: Exception) -> str:
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return (
            "The trial ran out of memory. Lower micro_batch or --image-size, or run fewer at once."
        )
    return describe_with_line(error)

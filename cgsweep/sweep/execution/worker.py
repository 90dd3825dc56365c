"""Builds a job's stages, wherever the job runs. A worker never opens the database."""

import errno
import time
import traceback
from collections.abc import Callable

import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.records import Activity, Point
from cgsweep.stages.stage import BuildContext
from cgsweep.sweep.execution.jobs import JobResult, JobUpdate, Work

_UPDATE_SECONDS = 1.0


def build_stages(
    work: Work,
    cache: Cache,
    device: torch.device,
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

    torch.set_num_threads(threads)
    context = BuildContext(cache, device, threads, progress, report)
    try:
        reset_timeout()
        for stage in work.stages:
            context.get(stage)
    except Exception as error:
        outage = describe_outage(error)
        return JobResult(
            seconds=time.monotonic() - started,
            error=outage or _describe_failure(error),
            traceback=None if isinstance(error, CgsweepError) else traceback.format_exc(),
            resumable=outage is not None,
        )
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()
    return JobResult(seconds=time.monotonic() - started)


def describe_outage(error: Exception) -> str | None:
    """Return the message for a full disk or a server that is down, and None for other errors."""
    # safetensors and SQLite give no error number, only the system's own text.
    texts = ("No space left on device", "Disk quota exceeded", "disk is full")
    code = getattr(error, "errno", None)
    if code in (errno.ENOSPC, errno.EDQUOT) or any(text in str(error) for text in texts):
        return "The disk is full. Free some space, as with `cgsweep cache prune --all`, and resume."
    return str(error) if isinstance(error, UnavailableError) else None


def describe_timeout(timeout: float) -> str:
    return (
        f"The trial made no progress for {timeout:g} s and was ended. If it was only slow, raise "
        "--trial-timeout."
    )


def _describe_failure(error: Exception) -> str:
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return (
            "The trial ran out of memory. Lower micro_batch or --image-size, or run fewer at once."
        )
    return describe(error)

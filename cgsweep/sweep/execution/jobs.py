"""What the driver hands to an executor, and the worker's side of running it."""

import errno
import time
import traceback
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point
from cgsweep.stages.stage import BuildContext, Stage

_UPDATE_SECONDS = 1.0
T = TypeVar("T")


class Outcome(Frozen):
    """The results themselves are in the cache."""

    seconds: float
    pruned: bool = False
    error: str | None = None
    traceback: str | None = None
    disk_full: bool = False
    unavailable: bool = False
    node: str | None = None


class Update(Frozen):
    seconds: float
    activity: Activity | None = None
    point: Point | None = None


@dataclass(frozen=True)
class Job:
    stages: tuple[Stage, ...]
    listen: Callable[[Update], bool]
    """Runs in the driver. True prunes the job."""
    finish: Callable[[Outcome], None]
    timeout: float | None = None
    """The longest that it may go without progress."""
    alone: bool = False
    """Nothing else of the sweep runs meanwhile, so it may use the other trials' cores."""


Flow = Generator[Job | None, None, T]
"""A sweep's logic. An executor advances it when a slot is free; None means nothing to start yet."""


class Executor(Protocol):
    def run(self, flow: Flow[None]) -> None: ...


def build(
    stages: tuple[Stage, ...],
    cache: Cache,
    device: torch.device,
    threads: int,
    send: Callable[[Update], None],
    alive: Callable[[], None],
) -> Outcome:
    """`send` stops the work by raising something that is not an Exception."""
    started = sent_at = time.monotonic()

    def progress(what: str, done: int, total: int) -> None:
        nonlocal sent_at
        if (now := time.monotonic()) - sent_at >= _UPDATE_SECONDS:
            sent_at = now
            alive()
            send(
                Update(seconds=now - started, activity=Activity(what=what, done=done, total=total))
            )

    def report(point: Point) -> None:
        alive()
        send(Update(seconds=time.monotonic() - started, point=point))

    torch.set_num_threads(threads)
    context = BuildContext(cache, device, threads, progress, report)
    try:
        alive()
        for stage in stages:
            context.get(stage)
    except Exception as error:
        return Outcome(
            seconds=time.monotonic() - started,
            error=_reason(error),
            traceback=None if isinstance(error, CgsweepError) else traceback.format_exc(),
            disk_full=is_disk_full(error),
            unavailable=isinstance(error, UnavailableError),
        )
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()
    return Outcome(seconds=time.monotonic() - started)


def is_disk_full(error: BaseException) -> bool:
    # safetensors and SQLite give the cause only in words.
    words = ("No space left on device", "Disk quota exceeded", "disk is full")
    code = getattr(error, "errno", None)
    return code in (errno.ENOSPC, errno.EDQUOT) or any(each in str(error) for each in words)


def hung(timeout: float) -> str:
    return (
        f"The trial made no progress for {timeout:g} s and was ended. If it was only slow, raise "
        "--trial-timeout."
    )


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return (
            "The trial ran out of memory. Lower micro_batch or --image-size, or run fewer at once."
        )
    return describe(error)

"""What the driver and an executor exchange."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point
from cgsweep.stages.stage import Stage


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
    pruned: bool = False
    error: str | None = None
    traceback: str | None = None
    resumable: bool = False
    """Whether the error is not the job's fault, so that a resume should run the job again."""
    node: str | None = None


@dataclass(frozen=True)
class Work:
    """The part of a job that goes to a worker."""

    stages: tuple[Stage, ...]
    timeout: float | None = None
    """The longest time that the job may go without progress."""
    curve_key: str | None = None
    """The key of the stage whose curve and progress are the trial's."""


@dataclass(frozen=True)
class Job:
    """Stages to build. The callbacks run in the driver's thread."""

    work: Work
    on_result: Callable[[JobResult], None]
    on_update: Callable[[JobUpdate], bool] = lambda update: False
    """Returns True to prune the job."""
    alone: bool = False
    """Whether the sweep runs nothing else meanwhile, so that the job may use all of its cores."""


class Executor(Protocol):
    def submit(self, job: Job) -> None:
        """Start a job, or queue it until a worker is free."""

    def has_free_slot(self) -> bool:
        """Return whether another job would start at once."""

    def wait(self, until: Callable[[], bool]) -> None:
        """Run the jobs' callbacks until the condition holds. Raise if the sweep must stop."""

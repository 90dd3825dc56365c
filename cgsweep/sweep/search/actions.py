"""What the search policy can ask the driver to do."""

from dataclasses import dataclass

from cgsweep.core.records import Phase, Trial
from cgsweep.core.space import Params


@dataclass(frozen=True)
class AddTrial:
    """Record a new trial. A later action runs it."""

    phase: Phase
    params: Params


@dataclass(frozen=True)
class RunTrial:
    """Start a recorded search trial, or continue it from its checkpoint."""

    trial: Trial


@dataclass(frozen=True)
class RunScreening:
    """Train the probes of one round of screening together."""

    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class Wait:
    """Wait for the running trials to end."""


@dataclass(frozen=True)
class Finish:
    """End the search. At least one trial is complete."""

    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fail:
    """End the sweep as failed."""

    reason: str


Action = AddTrial | RunTrial | RunScreening | Wait | Finish | Fail

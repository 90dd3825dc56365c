"""A trial's state as JSON reports it. The database calls a trial `running` until it ends."""

from collections.abc import Collection
from typing import Literal

from sqlalchemy import ColumnElement, case

from cgsweep.core.records import State, Trial, TrialState
from cgsweep.store.tables import trials

ReportedState = Literal[TrialState, "unfinished"]


class ReportedTrial(Trial):
    """One training run with one setting of the parameters."""

    state: ReportedState  # type: ignore[assignment]
    """`unfinished` has not ended, and its sweep is not running. A resume continues it."""


def reported(trial: Trial, sweep_state: State) -> ReportedTrial:
    waits = trial.state == "running" and sweep_state != "running"
    return ReportedTrial(**trial.fields() | ({"state": "unfinished"} if waits else {}))


def reported_state(running_sweeps: Collection[str]) -> ColumnElement[str]:
    """Return the same rule in SQL, to filter and count by."""
    waits = (trials.c.state == "running") & trials.c.sweep.not_in(running_sweeps)
    return case((waits, "unfinished"), else_=trials.c.state)

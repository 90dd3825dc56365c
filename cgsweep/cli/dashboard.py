"""Follows a running sweep or comparison, for the commands that wait for one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from cgsweep.cli import views
from cgsweep.cli.progress import ProgressDisplay
from cgsweep.core.records import ACTIVE, Activity, Comparison, Sweep, Trial

if TYPE_CHECKING:
    from cgsweep.workspace import Workspace

_LEADERBOARD_ROWS = 5


class Dashboard:
    """A `watch` callback that shows notes, finished trials, the best trials and progress."""

    def __init__(self, workspace: "Workspace", display: ProgressDisplay):
        self.id: str | None = None
        self._workspace, self._display = workspace, display
        self._sweep: Sweep | None = None
        self._trials: list[Trial] = []
        self._seen_sweeps: set[str] = set()
        self._seen_notes: set[str] = set()

    def __call__(self, status: Sweep | Comparison) -> None:
        if self.id is None and isinstance(status, Comparison):
            self._display.say(f"{status.id}: {len(status.sweeps)} sweeps", "bold")
        self.id = status.id
        sweep = self._current_sweep(status) if isinstance(status, Comparison) else status
        if sweep is not None:
            self._update(sweep)

    def show_new_notes(self, status: Sweep | Comparison) -> None:
        for note in status.notes if isinstance(status, Sweep) else ():
            if note not in self._seen_notes:
                self._seen_notes.add(note)
                self._display.say(f"Note: {note}", "yellow")

    def _current_sweep(self, comparison: Comparison) -> Sweep | None:
        """Return the sweep to show. Each is followed to its end before the next one."""
        if self._sweep is not None and self._sweep.state in ACTIVE:
            ids = [self._sweep.id]
        else:
            ids = [id for id in comparison.sweeps if id not in self._seen_sweeps]
        for sweep in map(self._workspace.status, ids):
            if isinstance(sweep, Sweep) and (sweep.state in ACTIVE or len(ids) == 1):
                return sweep
            self._seen_sweeps.add(sweep.id)
        return None

    def _update(self, sweep: Sweep) -> None:
        if self._sweep is None or self._sweep.id != sweep.id:
            self._seen_sweeps.add(sweep.id)
            self._trials = self._workspace.trials(sweep.id) if sweep.state != "running" else []
            self._display.say(f"{sweep.id}: {views.headline(sweep)}", "bold")
        self._sweep = sweep
        self.show_new_notes(sweep)
        # Finished trials never change, so only those from the first running one are fetched.
        first = next((t.number for t in self._trials if t.state == "running"), len(self._trials))
        finished = {trial.number for trial in self._trials[first:] if trial.state != "running"}
        self._trials[first:] = fetched = self._workspace.trials(sweep.id, first)
        for trial in fetched:
            is_new = trial.state != "running" and trial.number not in finished
            if is_new and trial.phase != "screen" and (trial.error or not self._display.is_live):
                self._display.say(views.trial_line(trial, sweep))
        if sweep.state in ACTIVE:
            waiting = "Waiting for its turn" if sweep.state == "queued" else "Starting"
            now = sweep.activity or Activity(what=waiting)
            trials = trials_in_progress(sweep, fetched)
            self._display(now.what, now.done, now.total, trials, self._leaderboard(sweep))

    def _leaderboard(self, sweep: Sweep) -> list[RenderableType]:
        complete = [t for t in self._trials if t.state == "complete" and t.phase == "search"]
        if not (complete and self._display.is_live):
            return []
        best = sorted(complete, key=lambda trial: -trial.metrics[sweep.objective])
        return ["", views.leaderboard(best[:_LEADERBOARD_ROWS], complete, sweep.objective), ""]


def trials_in_progress(sweep: Sweep, trials: Sequence[Trial]) -> list[Trial]:
    """Return the running trials that the sweep's current activity counts.

    An activity counts a phase's trials if its total is that phase's number of trials. A resumed
    sweep can have running trials while it does something else, such as extracting features.
    """
    if sweep.activity is None:
        return []
    totals = {"search": sweep.trials_total, "confirm": sweep.spec.seeds}
    running = (trial for trial in trials if trial.state == "running")
    return [trial for trial in running if totals.get(trial.phase) == sweep.activity.total]

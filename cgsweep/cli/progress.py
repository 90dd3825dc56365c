"""Shows progress on standard error: as live bars in a terminal, and as plain lines when piped."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from cgsweep.base_workspace import BaseWorkspace, Status
from cgsweep.cli import output, views
from cgsweep.core.records import ACTIVE, Activity, Comparison, Sweep, Trial
from cgsweep.system.formatting import duration, printable

_LEADERBOARD_ROWS = 5
_MAX_TRIAL_BARS = 8
_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """A `Progress` callback that shows the current activity and its remaining time."""

    def __init__(self) -> None:
        console = output.console(stderr=True)
        self.is_live = console.is_terminal
        self.live = Live(console=console, transient=True, redirect_stdout=False)
        self._spinner = Spinner("dots")
        self._printed_at, self._last_line = time.monotonic(), ""
        self._activity, self._done = ("", 0), 0
        self._start = self._latest = 0.0, 0.0
        """The time and the position at the activity's start, and at its latest advance."""

    def __call__(
        self,
        what: str,
        done: int,
        total: int,
        trials: Sequence[Trial] = (),
        above: Sequence[RenderableType] = (),
        remark: str = "",
    ) -> None:
        """Update the display. `trials` are running trials, which count as partly done."""
        now, position = time.monotonic(), done + sum(trial.progress for trial in trials)
        # A count that falls is a new job under the same name, such as the next pack of heads.
        if (what, total) != self._activity or done < self._done:
            self._activity, self._start = (what, total), (now, position)
            self._latest = self._start
        elif position != self._latest[1]:  # The time left must not grow while a batch runs.
            self._latest = now, position
        self._done = done
        elapsed, advanced = self._latest[0] - self._start[0], position - self._start[1]
        count = f"{done:,} of {total:,}" if total else ""
        if total and advanced > 0 and elapsed > 3:
            remaining = max(total - position, 0) * elapsed / advanced
            count += f", {duration(round(remaining))} left"
        count = ", ".join(filter(None, [count, remark]))
        if not self.is_live:
            line = f"{what}: {count}" if count else what
            if now - self._printed_at > _SECONDS_BETWEEN_LINES and line != self._last_line:
                self._last_line = line
                self.say(line)
            return
        bars = Table.grid(padding=(0, 1))
        bar = ProgressBar(total, position, width=30) if total else ""
        bars.add_row(self._spinner, printable(what), bar, count)
        for trial in trials[:_MAX_TRIAL_BARS]:
            bar, spent = ProgressBar(1, trial.progress, width=30), duration(round(trial.seconds))
            bars.add_row("", trial.name, bar, spent, style="dim")
        self.live.update(Group(*above, bars))

    def say(self, text: str, style: str = "") -> None:
        """Print a line that stays, above the bars."""
        self._printed_at = time.monotonic()
        self.live.console.print(Text(printable(text), style), soft_wrap=not self.live.is_started)


@contextmanager
def show_progress() -> Iterator[ProgressDisplay]:
    """Show progress during the block, and send what libraries print to standard error."""
    display = ProgressDisplay()
    with display.live if display.is_live else nullcontext(), output.printing_to_stderr():
        yield display


class Dashboard:
    """A `watch` callback that shows notes, finished trials, the best trials and progress."""

    def __init__(self, workspace: BaseWorkspace, display: ProgressDisplay):
        self.id: str | None = None
        self._workspace, self._display = workspace, display
        self._sweep: Sweep | None = None
        self._trials: list[Trial] = []
        self._seen_sweeps: set[str] = set()
        self._seen_notes: set[str] = set()

    def __call__(self, status: Status) -> None:
        if self.id is None and isinstance(status, Comparison) and status.sweeps:
            self._display.say(f"{status.id}: {len(status.sweeps)} sweeps", "bold")
        self.id = status.id
        if isinstance(status, Comparison) and not status.sweeps:
            now = status.activity or Activity(what="Waiting for its turn")
            self._display(now.what, now.done, now.total)
        if sweep := self._current_sweep(status) if isinstance(status, Comparison) else status:
            self._update(sweep)

    def show_new_notes(self, status: Status) -> None:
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
            above = self._leaderboard(sweep)
            self._display(now.what, now.done, now.total, trials, above, now.gpu_use)

    def _leaderboard(self, sweep: Sweep) -> list[RenderableType]:
        complete = [trial for trial in self._trials if trial.competes]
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
    running = (trial for trial in trials if trial.state == "running" and not trial.metrics)
    return [trial for trial in running if totals.get(trial.phase) == sweep.activity.total]

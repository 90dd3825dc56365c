"""What a waiting command shows, on standard error: live in a terminal, plain lines when piped."""

import time
from typing import TYPE_CHECKING, Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from cgsweep.cli import output, views
from cgsweep.core.records import ACTIVE, Activity, Comparison, Sweep, Trial

if TYPE_CHECKING:
    from cgsweep.workspace import Status, Workspace

_LEADERS = 5
_MOST_RUNNING = 8
_LINE_SECONDS = 10


class Dashboard:
    def __init__(self, workspace: "Workspace"):
        self.id: str | None = None
        self._workspace = workspace
        console = output.console(stderr=True)
        self._live = (
            Live(console=console, transient=True, refresh_per_second=4, redirect_stdout=False)
            if console.is_terminal
            else None
        )
        self._spinner = Spinner("dots")
        self._sweep: Sweep | None = None
        self._trials: list[Trial] = []
        self._told: set[str] = set()
        self._began: tuple[str, float, float] = ("", 0.0, 0.0)
        """The current activity, when it was first seen and how far it was then."""
        self._said_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
            self.progress("Checking", 0, 0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def progress(self, what: str, done: int, total: int) -> None:
        self._draw([], Activity(what=what, done=done, total=total), [])

    def __call__(self, status: "Status") -> None:
        if self.id is None:
            self.id = status.id
            if isinstance(status, Comparison):
                self._say(f"{status.id}: {len(status.sweeps)} sweeps", "bold")
        sweep = self._current(status) if isinstance(status, Comparison) else status
        if sweep is not None:
            self._follow(sweep)

    def tell_notes(self, status: "Status") -> None:
        for note in status.notes if isinstance(status, Sweep) else ():
            if note not in self._told:
                self._told.add(note)
                self._say(f"Note: {note}", "yellow")

    def _current(self, comparison: Comparison) -> Sweep | None:
        """Sweeps are shown one at a time, each to its end."""
        if self._sweep is not None and self._sweep.state in ACTIVE:
            ids = [self._sweep.id]
        else:
            ids = [each for each in comparison.sweeps if each not in self._told]
        for sweep in map(self._workspace.status, ids):
            if isinstance(sweep, Sweep) and (sweep.state in ACTIVE or len(ids) == 1):
                return sweep
            self._told.add(sweep.id)
        return None

    def _follow(self, sweep: Sweep) -> None:
        if self._sweep is None or self._sweep.id != sweep.id:
            self._told.add(sweep.id)
            self._trials = self._workspace.trials(sweep.id) if sweep.state != "running" else []
            self._say(f"{sweep.id}: {views.headline(sweep)}", "bold")
        self._sweep = sweep
        self.tell_notes(sweep)
        first = next((t.number for t in self._trials if t.state == "running"), len(self._trials))
        before, fresh = self._trials, self._workspace.trials(sweep.id, first)
        self._trials = before[:first] + fresh
        for trial in fresh:
            was_open = trial.number >= len(before) or before[trial.number].state == "running"
            worth_a_line = trial.phase != "screen" and (trial.error or not self._live)
            if was_open and trial.state != "running" and worth_a_line:
                self._say(views.trial_line(trial, sweep))
        if sweep.state not in ACTIVE:
            return
        waiting = "Waiting for its turn" if sweep.state == "queued" else "Starting"
        running = [trial for trial in fresh if trial.state == "running" and trial.phase != "screen"]
        self._draw(self._leaders(sweep), sweep.activity or Activity(what=waiting), running)

    def _leaders(self, sweep: Sweep) -> list[RenderableType]:
        complete = [t for t in self._trials if t.state == "complete" and t.phase == "search"]
        if not (complete and self._live):
            return []
        best = sorted(complete, key=lambda trial: -trial.metrics[sweep.objective])[:_LEADERS]
        return [Text(), views.leaderboard(best, complete, sweep.objective), Text()]

    def _draw(self, above: list[RenderableType], now: Activity, running: list[Trial]) -> None:
        counts_trials = now.what.startswith(("Search", "Repeat"))
        done = now.done + (sum(trial.progress for trial in running) if counts_trials else 0)
        clock = time.monotonic()
        if self._began[0] != now.what:
            self._began = now.what, clock, done
        _, since, done_then = self._began
        words = f"{now.done:,} of {now.total:,}" if now.total else ""
        if now.total and done > done_then and clock - since > 3:
            left = (now.total - done) * (clock - since) / (done - done_then)
            words += f", {views.duration(round(max(left, 0)))} left"
        if self._live is None:
            if clock - self._said_at > _LINE_SECONDS:
                self._say(f"{now.what}: {words}" if words else now.what)
            return
        bars = Table.grid(padding=(0, 1))
        bar = ProgressBar(now.total, done, width=30) if now.total else ""
        bars.add_row(self._spinner, Text(output.printable(now.what)), bar, Text(words))
        for trial in running[:_MOST_RUNNING] if counts_trials else ():
            name, spent = Text(f"trial {trial.number}", "dim"), views.duration(round(trial.seconds))
            bars.add_row("", name, ProgressBar(1, trial.progress, width=30), Text(spent, "dim"))
        self._live.update(Group(*above, bars))

    def _say(self, text: str, style: str = "") -> None:
        self._said_at = time.monotonic()
        if self._live and self._live.is_started:
            self._live.console.print(Text(output.printable(text), style))
        else:
            output.say(text, style, stderr=True)

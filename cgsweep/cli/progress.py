"""Shows progress on standard error: as live bars in a terminal, and as plain lines when piped."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from cgsweep.cli import output
from cgsweep.report.formatting import printable

if TYPE_CHECKING:
    from cgsweep.core.records import Trial

_MAX_TRIAL_BARS = 8
_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """A `Progress` callback that shows the current activity and its remaining time."""

    def __init__(self) -> None:
        console = output.console(stderr=True)
        self.is_live = console.is_terminal
        self.live = Live(console=console, transient=True, redirect_stdout=False)
        self._spinner = Spinner("dots")
        self._printed_at = time.monotonic()
        self._activity, self._started_at, self._done_at_start = "", 0.0, 0.0

    def __call__(
        self,
        what: str,
        done: int,
        total: int,
        trials: Sequence["Trial"] = (),
        above: Sequence[RenderableType] = (),
    ) -> None:
        """Update the display. `trials` are running trials, which count as partly done."""
        now, position = time.monotonic(), done + sum(trial.progress for trial in trials)
        if what != self._activity:
            self._activity, self._started_at, self._done_at_start = what, now, position
        elapsed, advanced = now - self._started_at, position - self._done_at_start
        count = f"{done:,} of {total:,}" if total else ""
        if total and advanced > 0 and elapsed > 3:
            remaining = max(total - position, 0) * elapsed / advanced
            count += f", {output.duration(round(remaining))} left"
        if not self.is_live:
            if now - self._printed_at > _SECONDS_BETWEEN_LINES:
                self.say(f"{what}: {count}" if count else what)
            return
        bars = Table.grid(padding=(0, 1))
        bar = ProgressBar(total, position, width=30) if total else ""
        bars.add_row(self._spinner, printable(what), bar, count)
        for trial in trials[:_MAX_TRIAL_BARS]:
            name, spent = f"trial {trial.number}", output.duration(round(trial.seconds))
            bar = ProgressBar(1, trial.progress, width=30)
            bars.add_row("", Text(name, "dim"), bar, Text(spent, "dim"))
        self.live.update(Group(*above, bars))

    def say(self, text: str, style: str = "") -> None:
        """Print a line that stays, above the bars."""
        self._printed_at = time.monotonic()
        self.live.console.print(Text(printable(text), style), soft_wrap=not self.live.is_started)


@contextmanager
def show_progress() -> Iterator[ProgressDisplay]:
    """Show progress during the block, and send what libraries print to standard error."""
    display = ProgressDisplay()
    if display.is_live:
        display.live.start()
    try:
        with redirect_stdout(sys.stderr):
            yield display
    finally:
        display.live.stop()

"""Printing. Results go to standard output, and everything else to standard error."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as ProgressBars
from rich.table import Table
from rich.text import Text

from cgsweep.system.progress import Progress

_PIPED_WIDTH = 10_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def console(stderr: bool = False) -> Console:
    """Never reads markup, since names come from users, and never wraps a piped line."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _PIPED_WIDTH
    return made


def printable(text: str) -> str:
    """Shows control characters instead of letting the terminal obey them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(text), style), soft_wrap=True)


def note(text: str) -> None:
    say(f"Note: {text}", "yellow", stderr=True)


def print_json(value: Any) -> None:
    """`value` may hold records."""
    print(json.dumps(value, indent=2, allow_nan=False, default=lambda r: r.model_dump(mode="json")))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        made.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    return made


def show(shown: Table, stderr: bool = False) -> None:
    out = console(stderr)
    if out.is_terminal:
        out.print(shown)
        return
    with out.capture() as captured:
        out.print(shown)
    out.out("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left in a terminal; when piped, a line every ten seconds."""
    out = console(stderr=True)
    if not out.is_terminal:
        last = time.monotonic()

        def print_line(what: str, done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last > 10:
                last = time.monotonic()
                say(f"{what}: {done:,} of {total:,}" if total else what, stderr=True)

        yield print_line
        return

    with ProgressBars(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=out,
        transient=True,
    ) as bars:

        def draw(what: str, done: int, total: int) -> None:
            if bars.tasks and bars.tasks[0].description != printable(what):
                bars.remove_task(bars.tasks[0].id)
            if not bars.tasks:
                bars.add_task(printable(what), total=total or None)
            bars.update(bars.tasks[0].id, completed=done)

        yield draw

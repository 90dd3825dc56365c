"""Prints results to standard output, and everything else to standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cgsweep.report.formatting import printable

_PIPED_WIDTH = 10_000


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup in users' names, and never wraps a piped line."""
    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = _PIPED_WIDTH
    return out


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(text), style), soft_wrap=True)


def note(text: str) -> None:
    say(f"Note: {text}", "yellow", stderr=True)


def error(text: str) -> None:
    say(f"Error: {text}", "red", stderr=True)


def print_json(value: Any) -> None:
    """Print a JSON value, which may contain pydantic records."""
    print(json.dumps(value, indent=2, allow_nan=False, default=lambda r: r.model_dump(mode="json")))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in header:
        grid.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else printable(str(cell)) for cell in row))
    return grid


def show(grid: Table) -> None:
    """Print a table, without the spaces that Rich pads its lines with."""
    out = console()
    with out.capture() as captured:
        out.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def result(value: Any, as_json: bool, readable: str | Table) -> None:
    """Print a command's result: `value` with --json, and otherwise a sentence or a table."""
    if as_json:
        print_json(value)
    elif isinstance(readable, Table):
        show(readable)
    else:
        say(readable)


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s" if seconds >= 10 else f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"

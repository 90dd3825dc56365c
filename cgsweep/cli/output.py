"""Prints results to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cgsweep.system.formatting import printable

_PIPED_WIDTH = 10_000


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup in users' names, and never wraps a piped line."""
    out = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = _PIPED_WIDTH
    return out


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(Text(printable(text), style), soft_wrap=True)


def printing_to_stderr() -> AbstractContextManager[Any]:
    """Keep what libraries and plugins print during a `with` block out of the command's result."""
    return redirect_stdout(sys.stderr)


def notes(*texts: str) -> None:
    for text in texts:
        say(f"Note: {text}", "yellow", stderr=True)


def error(text: str) -> None:
    say(f"Error: {text}", "red", stderr=True)


def print_json(value: Any) -> None:
    """Print a JSON value, which may contain pydantic records."""
    print(json.dumps(value, indent=2, allow_nan=False, default=lambda r: r.model_dump(mode="json")))


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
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


def result(value: Any, as_json: bool, *parts: str | Table | Callable[[Any], None]) -> None:
    """Print `value` with --json, and otherwise the parts: text, tables or functions of `value`."""
    if as_json:
        print_json(value)
        return
    for part in parts:
        if isinstance(part, Table):
            show(part)
        elif isinstance(part, str):
            say(part)
        else:
            part(value)

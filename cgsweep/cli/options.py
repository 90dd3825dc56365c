"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cgsweep.core.errors import InputError

SweepId = Annotated[str, Argument(metavar="ID", help="As `cgsweep list` shows it.")]
Json = Annotated[bool, Option("--json", help="Print one JSON value on standard output.")]
Detach = Annotated[bool, Option("--detach", help="Return at once, and leave it running.")]
DryRun = Annotated[bool, Option("--dry-run", help="Validate and show the plan only.")]
DataRoot = Annotated[
    Path | None,
    Option(metavar="DIR", help="Holds the named data sets' folders. Default: ./data."),
]
Holdout = Annotated[
    list[str] | None,
    Option(
        metavar="CELLS",
        help="DOMAIN:CLASS (repeatable), a fraction, zero-shot:FRACTION, a CSV of cells, or none.",
    ),
]
DataOptions = Annotated[
    list[str] | None,
    Option("--data", metavar="NAME=VALUE", help="An option of the data set (repeatable)."),
]
SkipUnreadable = Annotated[
    bool | None, Option("--skip-unreadable", help="Skip unreadable files instead of stopping.")
]


def assignments(given: list[str] | None, flag: str) -> dict[str, str]:
    """Parse NAME=VALUE pairs. The values stay strings until the named field validates them."""
    values: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name!r} two values. Keep one.")
    return values

"""`cgsweep cache`: see and shrink the stage cache."""

import typer

app = typer.Typer(help="See and shrink the stage cache.", no_args_is_help=True)

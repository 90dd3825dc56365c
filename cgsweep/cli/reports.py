"""Commands that judge results."""

import typer

app = typer.Typer()

"""The command that checks an installation."""

import sys
from contextlib import redirect_stdout

import typer

from cgsweep.cli import output
from cgsweep.cli.options import Json
from cgsweep.core.settings import Settings

app = typer.Typer()
_STYLES = {"ok": "", "warning": "yellow", "error": "red"}


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check the database, the storage, MLflow and every node of the cluster."""
    from cgsweep.diagnostics.doctor import examine

    with redirect_stdout(sys.stderr):
        findings = examine(Settings.from_environment())
    if as_json:
        output.print_json(findings)
    else:
        for each in findings:
            output.say(f"{each.level:8}{each.subject:10}{each.text}", _STYLES[each.level])
    if any(each.level == "error" for each in findings):
        raise typer.Exit(1)

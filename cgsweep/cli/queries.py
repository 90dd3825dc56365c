"""Commands that read sweeps. They load neither torch, Ray nor MLflow."""

import time
from typing import Annotated

import typer

from cgsweep import connect
from cgsweep.cli import output
from cgsweep.cli.options import Json, SweepId

app = typer.Typer()


@app.command("list")
def list_sweeps(as_json: Json = False) -> None:
    """Show the workspace's sweeps, newest first."""
    from cgsweep.cli import views

    workspace = connect()
    sweeps = workspace.sweeps()
    if as_json or not sweeps:
        output.result(sweeps, as_json, "No sweeps yet. Try: cgsweep launch cfa --dataset digits")
        return
    views.show_sweeps(sweeps)
    if comparisons := workspace.comparisons():
        rows = ([c.id, c.state, f"{c.sweeps_done}/{len(c.sweeps)}"] for c in comparisons)
        output.say()
        output.show(output.table(["comparison", "state", "sweeps"], rows))


@app.command()
def status(id: SweepId, as_json: Json = False) -> None:
    """Show the state and progress of a sweep or a comparison."""
    from cgsweep.cli import views

    workspace = connect()
    found = workspace.status(id)
    if as_json:
        output.print_json(found)
        return
    views.show_status(workspace, found)
    for note in getattr(found, "notes", ()):
        output.note(note)


@app.command()
def trials(
    id: SweepId,
    everything: Annotated[bool, typer.Option("--all", help="Also show screened heads.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep's trials with their validation scores."""
    from cgsweep.cli import views

    workspace = connect()
    found = workspace.trials(id)
    if as_json:
        output.print_json(found)
    else:
        views.show_trials(workspace.status(id), found, everything)


@app.command()
def best(id: SweepId, as_json: Json = False) -> None:
    """Show the winning setting, its test scores and how to load its model."""
    from cgsweep.cli import views

    found = connect().best(id)
    if as_json:
        output.print_json(found)
    else:
        views.show_best(found)


@app.command()
def logs(
    id: SweepId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow it to its end.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep's log."""
    from cgsweep.core.records import ACTIVE

    workspace, shown = connect(), 0
    while True:
        more = follow and workspace.status(id).state in ACTIVE
        lines = workspace.logs(id).splitlines()
        if len(lines) > shown and not as_json:
            output.say("\n".join(lines[shown:]))
        shown = len(lines)
        if not more:
            break
        time.sleep(1)
    if as_json:
        output.print_json(lines)


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="Show this method's parameters.")] = None,
    as_json: Json = False,
) -> None:
    """Show the methods, or one method's parameters."""
    from cgsweep.core.space import show_value
    from cgsweep.methods._catalog import describe_method, describe_methods

    if name is None:
        found = describe_methods()
        rows = ([each.name, each.description] for each in found)
        output.result(found, as_json, output.table(["name", ""], rows))
        return
    method = describe_method(name)
    if as_json:
        output.print_json(method)
        return
    output.say(f"{method.description}\n", "bold")
    lines = (
        [each.name, each.searched or show_value(each.default), each.description]
        for each in sorted(method.parameters, key=lambda each: each.searched is None)
    )
    output.show(output.table(["parameter", "default", ""], lines))
    output.say("\nThe ranges depend on the data set and backbone. See them with launch --dry-run.")

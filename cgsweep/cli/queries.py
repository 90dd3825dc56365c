"""Commands that read sweeps. They load neither torch, Ray nor MLflow."""

import time
from typing import Annotated

import typer

from cgsweep.cli import output
from cgsweep.cli.connection import workspace
from cgsweep.cli.options import Json, SweepId

app = typer.Typer()


@app.command("list")
def list_sweeps(as_json: Json = False) -> None:
    """Show the workspace's sweeps, newest first."""
    from cgsweep.cli import views

    here = workspace()
    sweeps = here.sweeps()
    if as_json:
        output.print_json(sweeps)
    elif not sweeps:
        output.say("No sweeps yet. Try: cgsweep launch cfa --dataset digits")
    else:
        views.show_sweeps(sweeps)
        if groups := here.comparisons():
            rows = ([g.id, g.state, f"{g.sweeps_done}/{len(g.sweeps)}"] for g in groups)
            output.say()
            output.show(output.table(["comparison", "state", "sweeps"], rows))


@app.command()
def status(id: SweepId, as_json: Json = False) -> None:
    """Show how far a sweep or a comparison is."""
    from cgsweep.cli import views

    here = workspace()
    found = here.status(id)
    if as_json:
        output.print_json(found)
        return
    views.show_status(here, found)
    for note in getattr(found, "notes", ()):
        output.note(note)


@app.command()
def trials(
    id: SweepId,
    everything: Annotated[bool, typer.Option("--all", help="Also the screened heads.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep's trials with their validation scores."""
    from cgsweep.cli import views
    from cgsweep.core.records import Sweep

    here = workspace()
    found, sweep = here.trials(id), here.status(id)
    if as_json:
        output.print_json(found)
        return
    assert isinstance(sweep, Sweep)
    screened = 0 if everything else sum(trial.phase == "screen" for trial in found)
    found = [trial for trial in found if everything or trial.phase != "screen"]
    names = views.varying(found)
    shown = list(dict.fromkeys([sweep.objective, "id_val/accuracy"]))
    rows = (
        [
            *(trial.number, trial.phase),
            "unfinished" if trial.state == "running" != sweep.state else trial.state,
            *(views.score(trial.metrics.get(name)) for name in shown),
            "cached" if trial.cached else views.duration(trial.seconds),
            *views.cells(trial, names),
        ]
        for trial in found
    )
    output.show(output.table(["trial", "phase", "state", *shown, "time", *names], rows))
    for trial in found:
        if trial.error:
            output.say(views.trial_line(trial, sweep), "red")
    if screened:
        output.say(f"--all also shows the {screened} heads that were screened.", "dim")


@app.command()
def best(id: SweepId, as_json: Json = False) -> None:
    """Show the winning setting, its test scores and how to load its model."""
    from cgsweep.cli import views

    found = workspace().best(id)
    output.print_json(found) if as_json else views.show_best(found)


@app.command()
def logs(
    id: SweepId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the sweep ends.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep's log."""
    from cgsweep.core.records import ACTIVE

    here, shown = workspace(), 0
    while True:
        more = follow and here.status(id).state in ACTIVE
        lines = here.logs(id).splitlines()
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
        output.print_json(found) if as_json else output.show(output.table(["name", ""], rows))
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
    output.say("\nThe ranges follow the data set and the backbone: launch --dry-run shows them.")

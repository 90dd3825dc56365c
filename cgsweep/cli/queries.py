"""Commands that show sweeps and methods. Reading a sweep loads neither torch, Ray nor MLflow."""

import time
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option, Typer

from cgsweep import connect
from cgsweep.cli import output, views
from cgsweep.cli.options import Json, SweepId, with_spec_options
from cgsweep.core.records import ACTIVE, Sweep, find_trial
from cgsweep.core.space import show_value
from cgsweep.methods._summaries import built_in_summaries
from cgsweep.report.launch_command import trial_command
from cgsweep.system.plugin_files import read_plugins
from cgsweep.system.plugins import using_plugins

app = Typer()


@app.command("list")
def list_sweeps(as_json: Json = False) -> None:
    """Show the workspace's sweeps, newest first."""
    workspace = connect()
    sweeps, hint = workspace.sweeps(), "No sweeps yet. Try: cgsweep launch cfa --dataset digits"
    output.result(sweeps, as_json, views.show_sweeps if sweeps else hint)
    if not as_json and (comparisons := workspace.comparisons()):
        rows = ([c.id, c.state, f"{c.sweeps_done}/{len(c.sweeps)}"] for c in comparisons)
        output.say()
        output.show(output.table(["comparison", "state", "sweeps"], rows))


@app.command()
def status(id: SweepId, as_json: Json = False) -> None:
    """Show the state and progress of a sweep or a comparison."""
    workspace = connect()
    found = workspace.status(id)
    output.result(found, as_json, partial(views.show_status, workspace))
    if isinstance(found, Sweep) and not as_json:
        output.notes(*found.notes)


@app.command()
def trials(
    id: SweepId,
    everything: Annotated[bool, Option("--all", help="Also show screened heads.")] = False,
    command: Annotated[
        str | None,
        Option(metavar="TRIAL", help="Print the command that trains a trial's setting."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a sweep's trials with their validation scores, and their trade of ID for OOD."""
    from cgsweep.store.trial_states import reported

    workspace = connect()
    found, sweep = workspace.trials(id), workspace.status(id)
    assert isinstance(sweep, Sweep)  # Reading the trials of a comparison has already failed.
    if command is None:
        listed = [reported(trial, sweep.state) for trial in found]
        output.result(listed, as_json, lambda _: views.show_trials(sweep, found, everything))
    else:
        text = trial_command(sweep, find_trial(id, found, command))
        output.result(text, as_json, text)
    if command is None and not as_json:
        output.notes(*sweep.notes)


@app.command()
def best(id: SweepId, as_json: Json = False) -> None:
    """Show the winning setting, its test scores and how to load its model.

    For a comparison, it is that of the method which validation prefers.
    """
    workspace = connect()
    found = workspace.best(views.model_sweep(workspace, id))
    output.notes(*found.notes)
    output.result(found, as_json, views.show_best)


@app.command()
def logs(
    id: SweepId,
    follow: Annotated[bool, Option("--follow", "-f", help="Follow it to its end.")] = False,
    as_json: Json = False,
) -> None:
    """Show a sweep's log."""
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
@with_spec_options("plugin")
def methods(
    name: Annotated[str | None, Argument(help="Show this method's parameters.")] = None,
    *,
    options: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Show the methods, or one method's parameters."""
    if not (name or as_json or options.get("plugin")) and (summaries := built_in_summaries()):
        output.show(output.table(["name", ""], summaries.items()))
        return
    from cgsweep.methods._catalog import describe_method, describe_methods

    with using_plugins(read_plugins(options.get("plugin", ()))):
        found = describe_methods() if name is None else [describe_method(name)]
    if name is None:
        rows = ([each.name, each.description] for each in found)
        output.result(found, as_json, output.table(["name", ""], rows))
        return
    (method,) = found
    rows = (
        [each.name, each.searched or show_value(each.default), each.description]
        for each in sorted(method.parameters, key=lambda each: each.searched is None)
    )
    table = output.table(["parameter", "default", ""], rows)
    hint = "\nThe ranges depend on the data set and backbone. See them with launch --dry-run."
    output.result(method, as_json, f"{method.description}\n", table, hint)

"""Commands that start and stop work."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgsweep.cli import output
from cgsweep.cli.connection import workspace
from cgsweep.cli.options import Detach, DryRun, Json, SweepId
from cgsweep.cli.spec_options import with_spec_options
from cgsweep.core.errors import InputError

if TYPE_CHECKING:
    from cgsweep.cli.dashboard import Dashboard
    from cgsweep.workspace import Status, Workspace

app = typer.Typer()


@app.command()
@with_spec_options()
def launch(
    method: Annotated[str | None, typer.Argument(help="As `cgsweep methods` shows it.")] = None,
    *,
    options: dict[str, Any],
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a sweep of one method."""
    from cgsweep.cli import views
    from cgsweep.core.spec import SweepSpec

    values = options | ({"method": method} if method else {})
    if not (
        {"method", "dataset"} <= values.keys() or values.keys() - SweepSpec.model_fields.keys()
    ):
        raise InputError(
            "Name a method and a data set, as in `cgsweep launch cfa --dataset digits`."
        )
    spec, here = SweepSpec.parse(values), workspace()
    if not dry_run:
        follow(
            here,
            lambda board: here.launch(spec, detach=detach, progress=board.progress, watch=board),
            as_json,
        )
        return
    with output.progress_bar() as progress, redirect_stdout(sys.stderr):
        preview = here.preview(spec, progress=progress)
    output.print_json(preview) if as_json else views.show_preview(preview)


@app.command()
@with_spec_options()
def compare(
    methods: Annotated[list[str], typer.Argument(metavar="METHOD...")],
    *,
    options: dict[str, Any],
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run one sweep a method, with equal budgets, and judge them.

    With --holdout each, every group is dropped in turn and the scores are averaged.
    """
    from cgsweep.cli import views

    here = workspace()
    if not dry_run:
        follow(
            here,
            lambda board: here.compare(
                methods, options, detach=detach, progress=board.progress, watch=board
            ),
            as_json,
        )
        return
    with output.progress_bar() as progress, redirect_stdout(sys.stderr):
        previews = here.preview_comparison(methods, options, progress=progress)
    if as_json:
        output.print_json(previews)
        return
    for preview in previews[: len(methods)]:
        views.show_preview(preview)
        output.say()
    output.say(f"In all: {len(previews):,} sweeps.", "bold")


@app.command()
def resume(
    id: SweepId,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The new total.")] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with a stopped sweep or comparison, or extend a finished one."""
    here = workspace()
    follow(here, lambda board: here.resume(id, trials, detach=detach, watch=board), as_json)


@app.command()
def cancel(id: SweepId, as_json: Json = False) -> None:
    """Stop a sweep or a comparison. It can be resumed."""
    status = workspace().cancel(id)
    if as_json:
        output.print_json(status)
    elif status.state == "running":
        output.say(f"{id} has been asked to stop, and its driver has not answered yet.")
    else:
        output.say(f"{id} is {status.state}.")


@app.command()
def delete(
    id: SweepId,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Also delete its runs and its registered model.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Remove a sweep or a comparison. Its registered model stays in MLflow."""
    workspace().delete(id, mlflow=mlflow)
    output.print_json({"deleted": id}) if as_json else output.say(f"Deleted {id}.")


def follow(here: "Workspace", start: Callable[["Dashboard"], "Status"], as_json: bool) -> None:
    """Shows the work as it goes and its result, and exits with the status that it earned."""
    from cgsweep.cli import views
    from cgsweep.cli.dashboard import Dashboard

    board, stopped = Dashboard(here), False
    try:
        with board, redirect_stdout(sys.stderr):
            status = start(board)
    except KeyboardInterrupt:
        if board.id is None:
            raise
        status, stopped = here.status(board.id), True
    board.tell_notes(status)
    output.print_json(status) if as_json else views.show_ending(here, status)
    if as_json and status.error:
        output.say(f"Error: {status.error}", "red", stderr=True)
    if status.state == "failed" or (status.error and not stopped):
        raise typer.Exit(1)
    if stopped or status.state in ("interrupted", "cancelled"):
        raise typer.Exit(130)

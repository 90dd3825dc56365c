"""Commands that start, stop and delete sweeps and comparisons."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgsweep import connect
from cgsweep.cli import output
from cgsweep.cli.options import Detach, DryRun, Json, SweepId
from cgsweep.cli.progress import show_progress
from cgsweep.cli.spec_options import with_spec_options
from cgsweep.core.errors import InputError

if TYPE_CHECKING:
    from cgsweep.core.records import Comparison, Sweep
    from cgsweep.workspace import Workspace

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
    # A misspelt key may be why one is missing. SweepSpec.parse then suggests the right spelling.
    all_keys_known = values.keys() <= SweepSpec.model_fields.keys()
    if all_keys_known and not {"method", "dataset"} <= values.keys():
        raise InputError(
            "Name a method and a data set, as in `cgsweep launch cfa --dataset digits`."
        )
    spec, workspace = SweepSpec.parse(values), connect()
    if not dry_run:
        run_and_watch(workspace, partial(workspace.launch, spec, detach=detach), as_json)
        return
    with show_progress() as progress:
        preview = workspace.preview(spec, progress=progress)
    if as_json:
        output.print_json(preview)
    else:
        views.show_preview(preview)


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
    """Run a sweep of each method, with equal budgets, and compare the results.

    With --holdout each, every group is dropped in turn and the scores are averaged.
    """
    from cgsweep.cli import views

    workspace = connect()
    if not dry_run:
        start = partial(workspace.compare, methods, options, detach=detach)
        run_and_watch(workspace, start, as_json)
        return
    with show_progress() as progress:
        previews = workspace.preview_comparison(methods, options, progress=progress)
    if not as_json:
        for preview in previews[: len(methods)]:
            views.show_preview(preview)
            output.say()
    output.result(previews, as_json, f"In all: {len(previews):,} sweeps.")


@app.command()
def resume(
    id: SweepId,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The new total.")] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Continue a stopped sweep or comparison, or extend a finished one."""
    workspace = connect()
    start = partial(workspace.resume, id, trials, detach=detach)
    run_and_watch(workspace, lambda progress, watch: start(watch=watch), as_json)


@app.command()
def cancel(id: SweepId, as_json: Json = False) -> None:
    """Stop a sweep or a comparison. It can be resumed."""
    status = connect().cancel(id)
    message = f"{id} is {status.state}."
    if status.state == "running":
        message = f"{id} has been asked to stop, and its driver has not answered yet."
    output.result(status, as_json, message)


@app.command()
def delete(
    id: SweepId,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Also delete its runs and its registered model.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Remove a sweep or a comparison. Its registered model stays in MLflow."""
    connect().delete(id, mlflow=mlflow)
    output.result({"deleted": id}, as_json, f"Deleted {id}.")


def run_and_watch(
    workspace: "Workspace", start: Callable[..., "Sweep | Comparison"], as_json: bool
) -> None:
    """Call `start(progress=, watch=)`, show its progress and result, and set the exit status."""
    from cgsweep.cli import views
    from cgsweep.cli.dashboard import Dashboard

    interrupted = False
    with show_progress() as progress:
        dashboard = Dashboard(workspace, progress)
        try:
            progress("Checking", 0, 0)
            status = start(progress=progress, watch=dashboard)
        except KeyboardInterrupt:
            if dashboard.id is None:
                raise
            status, interrupted = workspace.status(dashboard.id), True
    dashboard.show_new_notes(status)
    if as_json:
        output.print_json(status)
        if status.error:
            output.error(status.error)
    else:
        views.show_outcome(workspace, status)
    if status.state == "failed" or (status.error and not interrupted):
        raise typer.Exit(1)
    if interrupted or status.state in ("interrupted", "cancelled"):
        raise typer.Exit(130)

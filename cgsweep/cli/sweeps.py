"""Commands that start, stop and delete sweeps and comparisons."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from cgsweep import connect
from cgsweep.base_workspace import BaseWorkspace, Status
from cgsweep.cli import output, previews, views
from cgsweep.cli.options import Detach, DryRun, Json, SweepId, with_spec_options
from cgsweep.cli.progress import Dashboard, show_progress
from cgsweep.core.errors import InputError
from cgsweep.core.spec import SweepSpec

app = Typer()


@app.command()
@with_spec_options()
def launch(
    method: Annotated[str | None, Argument(help="As `cgsweep methods` shows it.")] = None,
    *,
    options: dict[str, Any],
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a sweep of one method."""
    values = options | ({"method": method} if method else {})
    # A misspelt key may be why one is missing. SweepSpec.parse then suggests the right spelling.
    all_keys_known = values.keys() <= SweepSpec.model_fields.keys()
    if all_keys_known and not {"method", "dataset"} <= values.keys():
        raise InputError("Name a method and a data set: `cgsweep launch cfa --dataset digits`.")
    spec, workspace = SweepSpec.parse(values), connect()
    if dry_run:
        _preview(partial(workspace.preview, spec), as_json, previews.show_preview)
    else:
        _watch(workspace, partial(workspace.launch, spec, detach=detach), as_json)


@app.command()
@with_spec_options()
def compare(
    methods: Annotated[list[str], Argument(metavar="METHOD...")],
    *,
    options: dict[str, Any],
    repeats: Annotated[
        int | None, Option(metavar="N", help="Compare on N different draws of the held-out cells.")
    ] = None,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a sweep of each method, with equal budgets, and compare the results.

    With --holdout each, every group is dropped in turn and the scores are averaged. With
    --holdout each-domain, every domain is.
    """
    if repeats is not None:
        options["repeats"] = repeats
    workspace = connect()
    if dry_run:
        show = partial(previews.show_previews, count=len(methods))
        _preview(partial(workspace.preview_comparison, methods, options), as_json, show)
    else:
        _watch(workspace, partial(workspace.compare, methods, options, detach=detach), as_json)


def _filter(flag: str, what: str) -> Any:
    return Option(flag, metavar="NAME", help=f"Only this {what} (repeatable).")


@app.command()
@with_spec_options(without=("file", "dataset", "backbone", "recipe"))
def reproduce(
    table: Annotated[str | None, Argument(help="Leave it out to list the tables.")] = None,
    *,
    datasets: Annotated[list[str] | None, _filter("--dataset", "data set")] = None,
    backbones: Annotated[list[str] | None, _filter("--backbone", "backbone")] = None,
    methods: Annotated[list[str] | None, _filter("--method", "method or row")] = None,
    use_backbone: Annotated[
        str | None, Option(metavar="NAME", help="Use this in place of the paper's backbone.")
    ] = None,
    options: dict[str, Any],
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a paper's table under its own protocol, and print our figures beside the published ones.

    The defaults are the paper's. Any option that changes them is named in the report.
    """
    if table is None:
        from cgsweep.report.definitions import definition, table_names

        tables = [{"table": name, "title": definition(name).title} for name in table_names()]
        output.result(tables, as_json, output.table(["table", "title"], map(dict.values, tables)))
        return
    extra = {"datasets": datasets, "backbones": backbones, "methods": methods}
    options |= {k: v for k, v in (extra | {"backbone": use_backbone}).items() if v}
    workspace = connect()
    if dry_run:
        outline = partial(workspace.preview_reproduction, table, options)
        _preview(outline, as_json, previews.show_outline)
    else:
        _watch(workspace, partial(workspace.reproduce, table, options, detach=detach), as_json)


@app.command()
def resume(
    id: SweepId,
    trials: Annotated[int | None, Option(metavar="N", help="The new total.")] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Continue a stopped sweep or comparison, or extend a finished one."""
    workspace = connect()
    start = partial(workspace.resume, id, trials, detach=detach)
    _watch(workspace, lambda progress, watch: start(watch=watch), as_json)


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
    mlflow: Annotated[bool, Option("--mlflow", help="Also delete its runs and models.")] = False,
    as_json: Json = False,
) -> None:
    """Remove a sweep or a comparison. Without --mlflow, MLflow keeps its runs and models."""
    connect().delete(id, mlflow=mlflow)
    output.result({"deleted": id}, as_json, f"Deleted {id}.")


def _preview(preview: Callable[..., Any], as_json: bool, show: Callable[[Any], None]) -> None:
    with show_progress() as progress:
        found = preview(progress=progress)
    output.result(found, as_json, show)


def _watch(workspace: BaseWorkspace, start: Callable[..., Status], as_json: bool) -> None:
    """Call `start(progress=, watch=)`, show its progress and result, and set the exit status."""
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
    output.result(status, as_json, partial(views.show_outcome, workspace))
    if as_json and status.error:
        output.error(status.error)
    if status.state == "failed" or (status.error and not interrupted):
        raise Exit(1)
    if interrupted or status.state in ("interrupted", "cancelled"):
        raise Exit(130)

"""Commands that list, explain and prune the stage cache."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cgsweep.cli import output
from cgsweep.cli.options import Json
from cgsweep.core.errors import InputError
from cgsweep.core.records import find_trial
from cgsweep.core.settings import Settings
from cgsweep.core.spec import as_seconds
from cgsweep.system.formatting import duration, size

if TYPE_CHECKING:
    from cgsweep.diagnostics.cache_usage import StageUsage

app = Typer(help="Show, explain and prune the stage cache.", no_args_is_help=True)


@app.command("list")
def list_entries(as_json: Json = False) -> None:
    """Show what the cache holds, by stage."""
    from cgsweep.cache.shared import open_cache
    from cgsweep.diagnostics.cache_usage import cache_usage

    _show_usage(cache_usage(open_cache(_settings())), "The cache holds", as_json)


@app.command()
def explain(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Default: the newest.")] = None,
    trial: Annotated[
        str, Option(metavar="TRIAL", help="A trial's name, or its `number` in JSON.")
    ] = "0",
    as_json: Json = False,
) -> None:
    """Show which stages a sweep found in the cache, and which field caused each miss."""
    from cgsweep.store.store import Store

    store = Store(_settings())
    id = id or next((sweep.id for sweep in store.sweeps()), None)
    if id is None:
        raise InputError("There is no sweep to explain yet.")
    chosen = find_trial(id, store.trials(id), trial)  # Mistakes are reported before the imports.
    with output.printing_to_stderr():
        from cgsweep.diagnostics import cache_misses
        from cgsweep.sweep.loader import Loader

        stages = cache_misses.explain(store, Loader(store.settings), id, chosen)
    rows = []
    for each in stages:
        reason = "; ".join(_difference(d.field, d.cached, d.wanted) for d in each.differences)
        miss = ["miss", reason or "the cache had no such stage"]
        rows.append([each.stage, *(["hit", reason] if each.hit else miss)])
    on_folds = store.plan(id).folds and chosen.phase != "confirm"
    header = [
        f"{id}, {chosen.name}{', fold 1' if on_folds else ''}",
        "",
        "difference from the nearest entry",
    ]
    output.result(stages, as_json, output.table(header, rows))


@app.command()
def prune(
    everything: Annotated[
        bool, Option("--all", help="Also prune the data of interrupted sweeps.")
    ] = False,
    older_than: Annotated[
        str | None, Option(metavar="TIME", help="Only entries older than this, such as 7d.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what it frees.")] = False,
    as_json: Json = False,
) -> None:
    """Remove cache entries. Models stay, as does the data of running and interrupted sweeps."""
    from cgsweep.cache.shared import open_cache
    from cgsweep.diagnostics import cache_usage
    from cgsweep.store.store import Store

    try:
        age = as_seconds(older_than)
    except ValueError as error:
        raise InputError(f"--older-than cannot be {older_than!r}: {error}.") from None
    settings = _settings()
    usage = cache_usage.prune(open_cache(settings), Store(settings), everything, age, dry_run)
    _show_usage(usage, "Would free" if dry_run else "Freed", as_json)


def _settings() -> Settings:
    if os.environ.get("CGSWEEP_SERVER"):
        raise InputError("The cache belongs to the service. Run this on its machine.")
    return Settings.from_environment()


def _show_usage(usage: Sequence["StageUsage"], verb: str, as_json: bool) -> None:
    if usage and not as_json:
        rows = ([x.stage, f"{x.entries:,}", size(x.bytes), duration(x.seconds)] for x in usage)
        output.show(output.table(["stage", "entries", "size", "build time"], rows))
    output.result(usage, as_json, f"{verb} {size(sum(each.bytes for each in usage))}.")


def _difference(field: str, cached: object, wanted: object) -> str:
    """Describe how a field differs. A digest's value would tell the reader nothing."""
    if isinstance(wanted, str) and re.fullmatch("[0-9a-f]{64}", wanted):
        return f"other {field}"
    return f"{field} {str(cached)[:40]} → {str(wanted)[:40]}"

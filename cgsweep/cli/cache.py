"""Commands that look after the stage cache."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from cgsweep.cli import output
from cgsweep.cli.options import Json
from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings

if TYPE_CHECKING:
    from cgsweep.diagnostics.cache_usage import StageUsage

app = typer.Typer(help="Show, explain and prune the stage cache.", no_args_is_help=True)


@app.command("list")
def list_entries(as_json: Json = False) -> None:
    """Show what the cache holds, by stage."""
    from cgsweep.cache.shared import open_cache
    from cgsweep.diagnostics.cache_usage import cache_usage

    found = cache_usage(open_cache(_settings()))
    output.print_json(found) if as_json else _show(found, "The cache holds")


@app.command()
def explain(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the newest.")] = None,
    trial: Annotated[int, typer.Option(metavar="N", help="The trial to explain.")] = 0,
    as_json: Json = False,
) -> None:
    """Show which stages a sweep found in the cache, and the field behind each miss."""
    from cgsweep.store.store import Store

    store = Store(_settings())
    id = id or next((sweep.id for sweep in store.sweeps()), None)
    if id is None:
        raise InputError("There is no sweep to explain yet.")
    store.sweep(id)
    with redirect_stdout(sys.stderr):
        from cgsweep.diagnostics import cache_misses as explaining
        from cgsweep.sweep.loader import Loader

        found = explaining.explain(store, Loader(store.settings), id, trial)
    if as_json:
        output.print_json(found)
        return
    rows = (
        [
            each.stage,
            "hit" if each.hit else "miss",
            "; ".join(_change(d.field, d.cached, d.wanted) for d in each.differences)
            or ("" if each.hit else "the cache had no such stage"),
        ]
        for each in found
    )
    output.show(output.table([f"{id}, trial {trial}", "", "against the nearest entry"], rows))


@app.command()
def prune(
    everything: Annotated[
        bool, typer.Option("--all", help="Also on the data of interrupted sweeps.")
    ] = False,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only entries older than this, such as 7d.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Remove entries, except on the data of running or interrupted sweeps. Models stay."""
    from cgsweep.cache.shared import open_cache
    from cgsweep.core.spec import as_seconds
    from cgsweep.diagnostics import cache_usage as upkeep
    from cgsweep.store.store import Store

    try:
        age = as_seconds(older_than)
    except ValueError as error:
        raise InputError(f"--older-than cannot be {older_than!r}: {error}.") from None
    settings = _settings()
    found = upkeep.prune(open_cache(settings), Store(settings), everything, age, dry_run)
    output.print_json(found) if as_json else _show(found, "Would free" if dry_run else "Freed")


def _settings() -> Settings:
    if os.environ.get("CGSWEEP_SERVER"):
        raise InputError("The cache belongs to the service. Run this on its machine.")
    return Settings.from_environment()


def _show(found: Sequence["StageUsage"], verb: str) -> None:
    from cgsweep.cli.views import duration, size

    rows = ([h.stage, f"{h.entries:,}", size(h.bytes), duration(h.seconds)] for h in found)
    if found:
        output.show(output.table(["stage", "entries", "size", "took"], rows))
    output.say(f"{verb} {size(sum(each.bytes for each in found))}.")


def _change(field: str, cached: object, wanted: object) -> str:
    if isinstance(wanted, str) and re.fullmatch("[0-9a-f]{64}", wanted):
        return f"other {field}"
    return f"{field} {str(cached)[:40]} → {str(wanted)[:40]}"

"""From what the user asked for to checked sweeps with ids, ready for the queue."""

import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.records import Contender, Member
from cgsweep.core.settings import absolute
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.store.queue import Entrant, Group, Queue
from cgsweep.sweep.loader import Loader

MAX_SWEEPS = 5000
"""In one comparison."""
_LONGEST_ID = 80


def entrant(spec: SweepSpec, loader: Loader, queue: Queue, base: Path) -> Entrant:
    name = spec.name or made_up(spec.method, Path(spec.dataset).stem)
    spec = spec.but(name=name)
    queue.check_name(name, spec)
    from cgsweep.sweep.preflight import preflight

    return Entrant(name, spec, preflight(spec, loader, base).plan)


def rivals(
    methods: Sequence[str], options: Mapping[str, Any], loader: Loader, base: Path
) -> list[Contender]:
    """One sweep a method, and with `holdout: each` one for every group that can be dropped."""
    from cgsweep.methods._base import METHODS

    if not methods or len(set(methods)) < len(methods):
        raise InputError("Name each method to compare once, as in `compare cfa crm lp-ft`.")
    common = SweepSpec.parse(with_underscores(options) | {"method": methods[0]})
    fields = {method: METHODS.load(method).model_fields for method in methods}
    known = {name for each in fields.values() for name in each}

    def own(values: Mapping[str, Any], method: str) -> dict[str, Any]:
        # A name that no method has stays, to be refused with a suggestion.
        return {k: v for k, v in values.items() if k in fields[method] or k not in known}

    scenarios = {"": common.holdout}
    if common.holdout == ("each",):
        root = absolute(common.data_root, base) if common.data_root else loader.settings.data_root
        scenarios = {cell: (cell,) for cell in loader.holdouts(common, root, base)}
    return [
        Contender(
            spec=common.but(
                method=method,
                holdout=holdout,
                space=own(common.space, method),
                set=own(common.set, method),
            ),
            row=method,
            scenario=scenario,
        )
        for scenario, holdout in scenarios.items()
        for method in methods
    ]


def grouped(
    name: str,
    table: str | None,
    contenders: Sequence[Contender],
    loader: Loader,
    queue: Queue,
    base: Path,
) -> tuple[list[Entrant], Group]:
    """Contenders with equal specs share one sweep."""
    if len(contenders) > MAX_SWEEPS:
        raise InputError(
            f"This would run {len(contenders):,} sweeps, and the limit is {MAX_SWEEPS:,}. "
            "Compare fewer methods or holdouts."
        )
    entrants: dict[str, Entrant] = {}
    members = []
    for each in contenders:
        key = each.spec.model_dump_json()
        if key not in entrants:
            sweep_id = _slug(name, each.row, each.column, each.scenario)
            taken = sweep_id.lower() in {known.id.lower() for known in entrants.values()}
            if taken or len(sweep_id) > _LONGEST_ID or sweep_id == name:
                sweep_id = f"{sweep_id[: _LONGEST_ID - 5]}-{len(entrants)}"
            entrants[key] = entrant(each.spec.but(name=sweep_id), loader, queue, base)
        place = each.model_dump(include={"row", "column", "scenario"})
        members.append(Member(sweep=entrants[key].id, **place))
    return list(entrants.values()), Group(name, table, tuple(members))


def made_up(*words: str) -> str:
    return f"{_slug(*words)[:50].lower() or 'sweep'}-{secrets.token_hex(2)}"


def _slug(*words: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", " ".join(words)).strip("-")

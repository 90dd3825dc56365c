"""`cgsweep compare`: one sweep for each method, under the same options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.records import Candidate, Member
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.store.queue import NewComparison, NewSweep, Queue
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.submission import prepare_sweep, slug

MAX_SWEEPS = 5000
"""The most sweeps in one comparison."""
_MAX_ID_LENGTH = 80


def compared_sweeps(
    methods: Sequence[str], options: Mapping[str, Any], loader: Loader, base: Path
) -> list[Candidate]:
    """Return one sweep a method, or with `holdout: each` one a method and droppable group."""
    from cgsweep.methods._base import METHODS

    if not methods or len(set(methods)) < len(methods):
        raise InputError("Name each method to compare once, as in `compare cfa crm lp-ft`.")
    common = SweepSpec.parse(with_underscores(options) | {"method": methods[0]})
    fields = {method: METHODS.load(method).model_fields for method in methods}
    known = {name for each in fields.values() for name in each}

    def own(values: Mapping[str, Any], method: str) -> dict[str, Any]:
        # A name that no method has stays, to be refused with a suggestion.
        return {k: v for k, v in values.items() if k in fields[method] or k not in known}

    return [
        Candidate(
            spec=common.but(
                method=method,
                holdout=holdout,
                space=own(common.space, method),
                set=own(common.set, method),
            ),
            row=method,
            scenario=scenario,
        )
        for scenario, holdout in scenarios_of(common, loader, base).items()
        for method in methods
    ]


def scenarios_of(spec: SweepSpec, loader: Loader, base: Path) -> dict[str, tuple[str, ...]]:
    """Return each scenario's name and holdout: the spec's own, or with `each` one a group."""
    if spec.holdout != ("each",):
        return {"": spec.holdout}
    return {cell: (cell,) for cell in loader.holdouts(spec, loader.data_root(spec, base), base)}


def prepare_comparison(
    name: str,
    table: str | None,
    candidates: Sequence[Candidate],
    loader: Loader,
    queue: Queue,
    base: Path,
) -> tuple[list[NewSweep], NewComparison]:
    """Check and name the sweeps of a comparison. Candidates with equal specs share one sweep."""
    if len(candidates) > MAX_SWEEPS:
        raise InputError(
            f"This would run {len(candidates):,} sweeps, and the limit is {MAX_SWEEPS:,}. "
            "Compare fewer methods or holdouts."
        )
    sweeps: dict[str, NewSweep] = {}
    members = []
    for each in candidates:
        key = each.spec.model_dump_json()
        if key not in sweeps:
            sweep_id = slug(name, each.row, each.column, each.scenario)
            taken = sweep_id.lower() in {known.id.lower() for known in sweeps.values()}
            if taken or len(sweep_id) > _MAX_ID_LENGTH or sweep_id == name:
                sweep_id = f"{sweep_id[: _MAX_ID_LENGTH - 5]}-{len(sweeps)}"
            sweeps[key] = prepare_sweep(each.spec.but(name=sweep_id), loader, queue, base)
        place = each.model_dump(include={"row", "column", "scenario"})
        members.append(Member(sweep=sweeps[key].id, **place))
    return list(sweeps.values()), NewComparison(name, table, tuple(members))

"""`cgsweep compare`: one sweep for each method, under the same options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError
from cgsweep.core.records import Candidate, Member
from cgsweep.core.settings import absolute
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.store.queue import NewComparison, NewSweep, Queue
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.submission import prepare_sweep, slug

MAX_SWEEPS = 5000
"""In one comparison."""
_LONGEST_ID = 80


def compared_sweeps(
    methods: Sequence[str], options: Mapping[str, Any], loader: Loader, base: Path
) -> list[Candidate]:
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
        for scenario, holdout in scenarios.items()
        for method in methods
    ]


def prepare_comparison(
    name: str,
    table: str | None,
    candidates: Sequence[Candidate],
    loader: Loader,
    queue: Queue,
    base: Path,
) -> tuple[list[NewSweep], NewComparison]:
    """Candidates with equal specs share one sweep."""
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
            if taken or len(sweep_id) > _LONGEST_ID or sweep_id == name:
                sweep_id = f"{sweep_id[: _LONGEST_ID - 5]}-{len(sweeps)}"
            sweeps[key] = prepare_sweep(each.spec.but(name=sweep_id), loader, queue, base)
        place = each.model_dump(include={"row", "column", "scenario"})
        members.append(Member(sweep=sweeps[key].id, **place))
    return list(sweeps.values()), NewComparison(name, table, tuple(members))
